#include "data/cache/synthetic.h"

#include <array>
#include <charconv>
#include <cmath>
#include <numbers>

#include "base/hash.h"
#include "base/numeric/elementary.h"
#include "base/numeric/philox.h"
#include "data/schema.h"
#include "data/schema/labels.h"
#include "data/values/cells.h"
#include "devices/thread_pool.h"

namespace lockstep::data::cache {
namespace {

constexpr std::uint32_t kNumbers = 13;
constexpr std::uint32_t kFields = 26;
constexpr std::uint32_t kDraws = kNumbers + kFields + 1;
constexpr std::uint64_t kBlockRows = 4096;

std::string field_name(std::uint32_t field) { return "c" + std::to_string(field + 1); }

// The chance of a click is the logistic of a bias, a weight for each number and for each category, and
// products of the traits of neighbouring categories.
class ClickModel {
 public:
  ClickModel(std::uint64_t seed, std::span<const schema::Column> fields)
      : sample_key_(numeric::stream_key(seed, "synthetic/samples")),
        model_key_(numeric::stream_key(seed, "synthetic/model")) {
    for (std::uint32_t field = 0; field < kFields; ++field)
      seeds_[field] = values::column_seed(fields[field].hashed_as(), RuleVersion::kLatest);
    for (std::uint32_t number = 0; number < kNumbers; ++number) {
      weights_[number] = numeric::signed_unit(numeric::philox(model_key_, number, 0, 0).word[0]);
    }
  }

  void add_sample(std::uint64_t sample, rows::RowBlock& block) const {
    constexpr double kBias = -1.5;
    constexpr double kCategoryWeight = 0.35;
    constexpr double kPairWeight = 0.25;
    const std::array<double, kDraws> draws = draw(sample);
    double logit = kBias;
    for (std::uint32_t number = 0; number < kNumbers; ++number) {
      block.numbers.push_back(draws[number]);
      logit += weights_[number] * (draws[number] - 0.5);
    }
    double last_trait = 0;
    for (std::uint32_t field = 0; field < kFields; ++field) {
      // Log-uniform over 10^(1 + field mod 6) values.
      const double exponent = draws[kNumbers + field] * (1 + field % 6) * std::numbers::ln10;
      const auto value = static_cast<std::uint32_t>(numeric::exp(exponent)) - 1;
      std::array<char, 10> digits{};
      block.ids.push_back(
          hash64({digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr}, seeds_[field]));
      const numeric::RandomWords hidden = numeric::philox(model_key_, field, value, 1);
      const double trait = numeric::signed_unit(hidden.word[1]);
      logit += kCategoryWeight * numeric::signed_unit(hidden.word[0]) + kPairWeight * trait * last_trait;
      last_trait = trait;
    }
    const bool clicked = draws.back() < 1 / (1 + numeric::exp(-logit));
    block.labels.push_back(schema::label_key({values::Number::Kind::kFinite, clicked ? 1.0 : 0.0}, {}));
    ++block.size;
  }

 private:
  // Uniform in [0, 1).
  std::array<double, kDraws> draw(std::uint64_t sample) const {
    static_assert(kDraws % 4 == 0);
    std::array<double, kDraws> draws{};
    for (std::uint32_t first = 0; first < kDraws; first += 4) {
      const numeric::RandomWords words = numeric::philox(sample_key_, first / 4, 0, sample);
      for (std::uint32_t word = 0; word < 4; ++word) draws[first + word] = (words.word[word] >> 8U) * 0x1p-24;
    }
    return draws;
  }

  std::uint64_t sample_key_;
  std::uint64_t model_key_;
  std::array<std::uint64_t, kFields> seeds_{};
  std::array<double, kNumbers> weights_{};
};

}  // namespace

std::vector<schema::Column> synthetic_click_columns() {
  std::vector<schema::Column> columns{{"click", schema::ColumnRole::kLabel}};
  for (std::uint32_t number = 0; number < kNumbers; ++number) {
    columns.push_back({.name = "n" + std::to_string(number + 1),
                       .role = schema::ColumnRole::kNumber,
                       .scaling = Scaling::kNone});
  }
  for (std::uint32_t field = 0; field < kFields; ++field)
    columns.push_back({field_name(field), schema::ColumnRole::kCategory});
  for (std::size_t index = 0; index < columns.size(); ++index) columns[index].shown_at = index;
  return columns;
}

void make_synthetic_clicks(std::uint64_t samples, std::uint64_t seed, std::span<const schema::Column> columns,
                           rows::Spill& spill) {
  const ClickModel model(seed, columns.last(kFields));
  const std::size_t at_once = rows::blocks_at_once();
  for (std::uint64_t first = 0; first < samples; first += at_once * kBlockRows) {
    std::vector<rows::RowBlock> blocks(at_once);
    parallel_blocks(std::min(at_once * kBlockRows, samples - first), kBlockRows,
                    [&](std::size_t begin, std::size_t end) {
                      rows::RowBlock block;
                      for (std::size_t row = begin; row < end; ++row) model.add_sample(first + row, block);
                      blocks[begin / kBlockRows] = std::move(block);
                    });
    for (const rows::RowBlock& block : blocks) spill.append(block);
  }
}

void make_synthetic_bytes(std::uint64_t bytes, std::uint64_t seed,
                          const std::function<void(std::string_view)>& take) {
  constexpr std::uint64_t kPieceBytes = std::uint64_t{1} << 20U;
  const std::uint64_t sample_key = numeric::stream_key(seed, "synthetic/samples");
  const std::uint64_t model_key = numeric::stream_key(seed, "synthetic/model");
  std::vector<numeric::RandomWords> favoured(kByteValues);
  for (std::uint32_t byte = 0; byte < kByteValues; ++byte)
    favoured[byte] = numeric::philox(model_key, byte, 0, 0);
  std::uint8_t last = 0;
  for (std::uint64_t first = 0; first < bytes; first += kPieceBytes) {
    std::string piece(std::min(kPieceBytes, bytes - first), '\0');
    numeric::RandomWords words{};
    for (std::size_t at = 0; at < piece.size(); ++at) {
      if (at % 4 == 0) words = numeric::philox(sample_key, 0, 0, (first + at) / 4);
      const std::uint32_t word = words.word[at % 4];
      const bool is_noise = word >> 29U == 0;
      last = static_cast<std::uint8_t>(is_noise ? word : favoured[last].word[word % 4]);
      piece[at] = static_cast<char>(last);
    }
    take(piece);
  }
}

SequenceModel::SequenceModel(std::uint64_t seed, std::size_t context, std::size_t width)
    : key_(numeric::stream_key(seed, "synthetic/samples")),
      context_(context),
      width_(width),
      patterns_(kClasses * width) {
  const std::uint64_t model_key = numeric::stream_key(seed, "synthetic/model");
  for (std::uint32_t at = 0; at < patterns_.size(); ++at)
    patterns_[at] = numeric::signed_unit(numeric::philox(model_key, at, 0, 0).word[0]);
}

std::size_t SequenceModel::class_of(std::uint64_t sample) const {
  return numeric::philox(key_, 0, 0, sample).word[0] % kClasses;
}

void SequenceModel::make(std::uint64_t sample, std::span<float> numbers) const {
  constexpr float kToUnitDeviation = std::numbers::sqrt3_v<float>;
  const float* pattern = &patterns_[class_of(sample) * width_];
  const std::uint32_t first_marked =
      numeric::philox(key_, 0, 0, sample).word[1] % std::min<std::size_t>(4, context_);
  for (std::uint32_t position = 0; position < context_; ++position) {
    numeric::RandomWords words{};
    for (std::uint32_t at = 0; at < width_; ++at) {
      if (at % 4 == 0) words = numeric::philox(key_, at / 4, position + 1, sample);
      const float noise = kToUnitDeviation * numeric::signed_unit(words.word[at % 4]);
      numbers[position * width_ + at] = position % 4 == first_marked ? noise + pattern[at] : noise;
    }
  }
}

}  // namespace lockstep::data::cache
