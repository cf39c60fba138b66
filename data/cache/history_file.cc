#include "data/cache/history_file.h"

#include <cstddef>
#include <cstring>
#include <limits>

#include "data/cache/sample_file.h"

namespace lockstep::data::cache {
namespace {

using HistoryFooter = HistoryWriter::Footer;

constexpr std::string_view kHistoryMagic = "LKHIST01";

// A user's events from the first on. The last is the next item, unless the file has none.
struct HistorySample {
  std::uint64_t user;
  std::uint64_t begin;
  std::uint64_t end;
};

std::uint64_t check_of(const HistoryFooter& footer) {
  return hash128(&footer, offsetof(HistoryFooter, check)).low;
}

std::uint64_t file_size_of(const HistoryFooter& footer) {
  return kHistoryMagic.size() + (footer.events * footer.columns + 2 * footer.items) * sizeof(std::uint64_t) +
         footer.samples * sizeof(HistorySample) + sizeof footer;
}

class Histories final : public Samples {
 public:
  Histories(std::string path, const Bytes& content, const HistoryFooter& footer)
      : path_(std::move(path)), footer_(footer) {
    std::size_t offset = kHistoryMagic.size();
    const auto take = [&]<class T>(Array<T>& array, std::size_t count) {
      array = Array<T>(content.slice(std::exchange(offset, offset + count * sizeof(T)), count * sizeof(T)));
    };
    take(events_, footer.events * footer.columns);
    take(samples_, footer.samples);
    take(catalogue_.ids, footer.items);
    take(catalogue_.counts, footer.items);
    catalogue_.total = footer.total;
  }

  std::uint64_t size() const override { return samples_.size(); }
  std::string locator() const override { return path_; }
  Catalogue catalogue() const override { return catalogue_; }

  Batch read(std::span<const std::uint64_t> numbers) const override {
    Batch batch = read_inputs(numbers);
    batch.seen = lists(numbers, 0, [&](const HistorySample& sample) {
      return Range(sample.begin, inputs_of(sample).second);
    });
    batch.next_items = lists(
        numbers, 0, [&](const HistorySample& sample) { return Range(inputs_of(sample).second, sample.end); });
    return batch;
  }

  Batch read_for_training(std::span<const std::uint64_t> numbers, std::uint64_t /*turn*/) const override {
    Batch batch = read_inputs(numbers);
    batch.next_items = lists(numbers, 0, [&](const HistorySample& sample) {
      return Range(has(HistoryWriter::Targets::kWindow) ? inputs_of(sample).first + 1 : sample.end - 1,
                   sample.end);
    });
    return batch;
  }

 private:
  using Range = std::pair<std::uint64_t, std::uint64_t>;

  bool has(HistoryWriter::Targets targets) const {
    return footer_.targets == static_cast<std::uint64_t>(targets);
  }

  Range inputs_of(const HistorySample& sample) const {
    const std::uint64_t end = sample.end - (has(HistoryWriter::Targets::kNone) ? 0 : 1);
    return {end - std::min(end - sample.begin, footer_.longest), end};
  }

  Batch read_inputs(std::span<const std::uint64_t> numbers) const {
    Batch batch{.size = numbers.size(), .ids = Array<std::uint64_t>::allocate(numbers.size())};
    for (std::size_t row = 0; row < numbers.size(); ++row) {
      require(numbers[row] < size(), "a sample exists");
      const HistorySample& sample = samples_[numbers[row]];
      require(sample.begin < sample.end && sample.end <= footer_.events, "a sample's events exist");
      batch.ids[row] = sample.user;
    }
    for (std::size_t column = 0; column < footer_.columns; ++column) {
      Bags& bags = batch.bags.emplace_back(
          lists(numbers, column, [&](const HistorySample& sample) { return inputs_of(sample); }));
      bags.weights = Array<float>::filled(bags.ids.size(), 1);
    }
    return batch;
  }

  // One column of each sample's events in `range_of` it.
  template <class RangeOf>
  Bags lists(std::span<const std::uint64_t> numbers, std::size_t column, const RangeOf& range_of) const {
    Bags bags{Array<std::uint32_t>::filled(numbers.size() + 1, 0)};
    std::uint64_t total = 0;
    for (std::size_t row = 0; row < numbers.size(); ++row) {
      const auto [begin, end] = range_of(samples_[numbers[row]]);
      total += end - begin;
      if (total > std::numeric_limits<std::uint32_t>::max())
        throw failure("a batch has over 4 billion events", "use a smaller train.batch");
      bags.offsets[row + 1] = static_cast<std::uint32_t>(total);
    }
    bags.ids = Array<std::uint64_t>::allocate(total);
    std::uint64_t* next = bags.ids.data();
    for (const std::uint64_t number : numbers) {
      for (auto [event, end] = range_of(samples_[number]); event < end; ++event)
        *next++ = events_[event * footer_.columns + column];
    }
    return bags;
  }

  std::string path_;
  HistoryFooter footer_;
  Array<std::uint64_t> events_;
  Array<HistorySample> samples_;
  Catalogue catalogue_;
};

}  // namespace

HistoryWriter::HistoryWriter(const Schema& schema, Targets targets, const std::string& folder)
    : folder_(folder),
      footer_{schema.bags.size(), schema.longest, static_cast<std::uint64_t>(targets)},
      file_(folder),
      samples_(folder) {
  file_.add(kHistoryMagic);
}

void HistoryWriter::begin_user(std::uint64_t user) {
  user_ = user;
  first_event_ = footer_.events;
}

void HistoryWriter::add_event(std::span<const std::uint64_t> ids) {
  file_.add({reinterpret_cast<const char*>(ids.data()), ids.size_bytes()});
  ++footer_.events;
}

void HistoryWriter::add_sample(std::uint64_t events) {
  samples_.add(files::bytes_of(HistorySample{user_, first_event_, first_event_ + events}));
  ++footer_.samples;
}

void HistoryWriter::seal(const Catalogue& catalogue) {
  samples_.append_to(file_);
  file_.add(catalogue.ids.bytes().text());
  file_.add(catalogue.counts.bytes().text());
  footer_.items = catalogue.ids.size();
  footer_.total = catalogue.total;
  footer_.check = check_of(footer_);
  file_.add(files::bytes_of(footer_));
}

Hash128 HistoryWriter::publish(const Catalogue& catalogue) {
  seal(catalogue);
  const Hash128 digest = file_.flushed().hash(0, file_.size());
  file_.flushed().publish(sample_path(folder_, digest));
  return digest;
}

std::shared_ptr<const Samples> HistoryWriter::in_memory() {
  seal({});
  Bytes content;
  file_.read([&](std::string_view bytes) {
    content = Bytes::copy_of(bytes.data(), bytes.size());
    return bytes.size();
  });
  return open_histories("", content);
}

bool is_intact_history(const files::File& file, const Hash128& digest) {
  return file.hash(0, file.size()) == digest;
}

std::shared_ptr<const Samples> open_histories(const std::string& path, const Bytes& content) {
  HistoryFooter footer;
  if (!content.text().starts_with(kHistoryMagic) || content.size() < sizeof footer) return nullptr;
  std::memcpy(&footer, content.data() + content.size() - sizeof footer, sizeof footer);
  if (footer.check != check_of(footer) || file_size_of(footer) != content.size()) return nullptr;
  return std::make_shared<Histories>(path, content, footer);
}

}  // namespace lockstep::data::cache
