#include "data/cache/text_file.h"

#include <array>
#include <cstring>

#include "base/arithmetic.h"
#include "data/cache/sample_file.h"
#include "data/tokens/documents.h"

namespace lockstep::data::cache {
namespace {

constexpr std::array<char, 7> kTextMagic{'L', 'K', 'T', 'E', 'X', 'T', '0'};
constexpr std::uint64_t kStretchWindows = 8;

struct TextHeader {
  std::array<char, 7> magic = kTextMagic;
  Unit unit = Unit::kByte;
  std::uint64_t bytes = 0;
  std::uint64_t context = 0;
  std::uint64_t check = 0;  // The hash of all above.

  std::uint64_t expected_check() const { return hash128(this, offsetof(TextHeader, check)).low; }
  bool is_sound(std::uint64_t file_size) const {
    return magic == kTextMagic && check == expected_check() && sizeof(TextHeader) + bytes == file_size &&
           bytes > bytes_of(unit) && context > 0;
  }
  Hash128 digest(const Hash128& of_text) const { return hash128(&of_text, sizeof of_text, check); }
};

// Sample n is the window of `context` units from unit n x context, and its labels are the units one further.
class TextSamples final : public Samples {
 public:
  TextSamples(std::string path, Bytes text, std::size_t context, Unit unit)
      : path_(std::move(path)),
        text_(std::move(text)),
        context_(context),
        unit_(unit),
        units_(text_.size() / bytes_of(unit)) {}

  std::uint64_t size() const override { return ceil_div(units_ - 1, context_); }
  std::string locator() const override { return path_; }

  Batch read(std::span<const std::uint64_t> numbers) const override {
    Batch batch = windows(numbers, 0);
    for (std::size_t row = 0; row < numbers.size(); ++row) {
      for (std::size_t at = units_ - 1 - numbers[row] * context_; at < context_; ++at)
        batch.labels[row * context_ + at] = kNoLabel;
    }
    return batch;
  }

  Batch read_for_training(std::span<const std::uint64_t> numbers, std::uint64_t turn) const override {
    return unit_ == Unit::kPackedToken ? read(numbers) : windows(numbers, turn);
  }

 private:
  // The text is a ring, so every turn gives as many windows, and all of them are full. Each stretch of
  // windows has its own shift: with one for all, lines of a fixed length would lie at the same positions for
  // a whole epoch.
  Batch windows(std::span<const std::uint64_t> numbers, std::uint64_t turn) const {
    Batch batch{.size = numbers.size(),
                .numbers = Array<float>::allocate(numbers.size() * context_),
                .labels = Array<float>::allocate(numbers.size() * context_)};
    for (std::size_t row = 0; row < numbers.size(); ++row) {
      require(numbers[row] < size(), "a sample exists");
      const std::size_t shift = turn == 0 ? 0 : scatter(turn + numbers[row] / kStretchWindows) % context_;
      std::size_t from = (numbers[row] * context_ + shift) % units_;
      for (std::size_t at = row * context_; at < (row + 1) * context_; ++at) {
        batch.numbers[at] = static_cast<float>(unit_at(from) & ~tokens::kUnlearnt);
        from = from + 1 == units_ ? 0 : from + 1;
        batch.labels[at] = unit_at(from) >= tokens::kUnlearnt ? kNoLabel : static_cast<float>(unit_at(from));
      }
    }
    return batch;
  }

  std::uint32_t unit_at(std::size_t at) const {
    if (unit_ == Unit::kByte) return std::to_integer<std::uint8_t>(text_.data()[at]);
    if (unit_ == Unit::kShortToken) return reinterpret_cast<const std::uint16_t*>(text_.data())[at];
    return reinterpret_cast<const std::uint32_t*>(text_.data())[at];
  }

  std::string path_;
  Bytes text_;
  std::size_t context_;
  Unit unit_;
  std::size_t units_;
};

}  // namespace

TextWriter::TextWriter(const std::string& folder, std::uint64_t context, Unit unit)
    : folder_(folder), file_(files::File::create_aside(folder)), context_(context), unit_(unit) {}

void TextWriter::add(std::string_view bytes) {
  file_.write(sizeof(TextHeader) + bytes_, bytes.data(), bytes.size());
  hasher_.add(bytes.data(), bytes.size());
  bytes_ += bytes.size();
}

Hash128 TextWriter::finish() {
  TextHeader header{.unit = unit_, .bytes = bytes_, .context = context_};
  header.check = header.expected_check();
  file_.write(0, &header, sizeof header);
  const Hash128 digest = header.digest(hasher_.digest());
  file_.publish(sample_path(folder_, digest));
  return digest;
}

bool is_intact_text(const files::File& file, const Hash128& digest) {
  TextHeader header;
  file.read(0, &header, sizeof header);
  return header.is_sound(file.size()) && digest == header.digest(file.hash(sizeof header, header.bytes));
}

std::shared_ptr<const Samples> open_text(const std::string& path, const Bytes& content) {
  TextHeader header;
  if (content.size() >= sizeof header) std::memcpy(&header, content.data(), sizeof header);
  if (!header.is_sound(content.size())) return nullptr;
  return std::make_shared<TextSamples>(path, content.slice(sizeof header, header.bytes), header.context,
                                       header.unit);
}

}  // namespace lockstep::data::cache
