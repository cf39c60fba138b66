#include "data/cache/sample_file.h"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <mutex>
#include <numeric>

#include "base/arithmetic.h"
#include "base/storage/files.h"
#include "data/cache/history_file.h"
#include "data/cache/text_file.h"
#include "data/sampling/sample_order.h"
#include "data/schema/labels.h"
#include "data/statistics/entry_scaling.h"
#include "data/statistics/statistics.h"
#include "devices/thread_pool.h"

namespace lockstep::data::cache {
namespace {

constexpr std::array<char, 8> kSamplesMagic{'L', 'K', 'S', 'M', 'P', 'L', '0', '1'};
constexpr std::size_t kEntryBytes = sizeof(std::uint64_t) + sizeof(float);
constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kRowsPerTask = 1024;
constexpr std::size_t kPrefetchRows = 16;

// After the header come the records, all of one size: an Extent for each list, ids, features, label, weight,
// group. The lists' entries follow the records: each list's ids, then its values. A checkpoint holds the
// digest of these bytes, so samples that an earlier version could hold must keep them.
struct SampleHeader {
  std::array<char, 8> magic = kSamplesMagic;
  std::uint64_t samples = 0;
  std::uint64_t entries = 0;
  std::uint64_t categories = 0;
  std::uint64_t features = 0;
  std::uint16_t labels = 0;
  std::uint16_t weights = 0;  // 0 or 1; so are the next two.
  std::uint32_t groups = 0;
  std::uint32_t sparse = 0;  // libsvm's entries are one list.
  std::uint32_t bags = 0;
  std::uint64_t check = 0;  // The hash of all above.

  std::uint64_t expected_check() const { return hash128(this, offsetof(SampleHeader, check)).low; }
  std::size_t lists() const { return std::size_t{sparse} + bags; }
};

struct Extent {
  std::uint64_t first;
  std::uint64_t count;
};

struct Offsets {
  explicit Offsets(const SampleHeader& header)
      : ids(header.lists() * sizeof(Extent)),
        features(ids + header.categories * sizeof(std::uint64_t)),
        label(features + header.features * sizeof(float)),
        weight(label + header.labels * sizeof(float)),
        group(weight + header.weights * sizeof(float)),
        record_size(group + header.groups * sizeof(std::uint64_t)),
        entries(sizeof(SampleHeader) + header.samples * record_size),
        file_size(entries + header.entries * kEntryBytes) {}

  std::size_t ids;  // These five are within a record.
  std::size_t features;
  std::size_t label;
  std::size_t weight;
  std::size_t group;
  std::size_t record_size;
  std::size_t entries;
  std::size_t file_size;
};

SampleHeader header_for(const Schema& schema, std::span<const schema::Column> columns,
                        std::uint64_t samples) {
  const auto has = [&](schema::ColumnRole role) {
    return static_cast<std::uint16_t>(std::ranges::count(columns, role, &schema::Column::role));
  };
  return {.samples = samples,
          .categories = schema.categories.size(),
          .features = schema.number_features(),
          .labels = has(schema::ColumnRole::kLabel),
          .weights = has(schema::ColumnRole::kWeight),
          .groups = has(schema::ColumnRole::kGroup),
          .sparse = schema.format == InputKind::kLibsvm ? 1U : 0U,
          .bags = static_cast<std::uint32_t>(schema.bags.size())};
}

Hash128 digest_of(const SampleHeader& header, const Hash128& records, const Hash128& entries) {
  const std::array parts{records, entries};
  return hash128(parts.data(), sizeof parts, header.check);
}

bool is_sound(const SampleHeader& header, std::uint64_t file_size) {
  return header.magic == kSamplesMagic && header.check == header.expected_check() &&
         Offsets(header).file_size == file_size;
}

template <class T>
void append(std::string& bytes, const T* values, std::size_t count) {
  bytes.append(reinterpret_cast<const char*>(values), count * sizeof(T));
}

// One block's share of a sample file. Its extents count from its own first entry.
struct Piece {
  std::string records;
  std::string entries;
};

template <class T>
void put(char*& to, const T* values, std::size_t count) {
  if (count > 0) std::memcpy(to, values, count * sizeof(T));
  to += count * sizeof(T);
}

// Makes the features of `rows` rows, from `first`.
void scale_rows(const rows::RowBlock& block, const Schema& schema, std::size_t first, std::size_t rows,
                std::size_t width, float* features) {
  const std::size_t columns = schema.numbers.size();
  float* flags = features + columns;
  for (std::size_t column = 0; column < columns; ++column) {
    const double* const values = &block.numbers[first * columns + column];
    statistics::scale_column(schema.numbers[column], values, columns, rows, features + column, width);
    if (!schema.numbers[column].flags_missing) continue;
    for (std::size_t row = 0; row < rows; ++row)
      flags[row * width] = static_cast<float>(static_cast<int>(std::isnan(values[row * columns])));
    ++flags;
  }
  for (std::size_t row = 0; row < rows; ++row) {
    float* to = flags + row * width;
    const float* element = block.vectors.data() + (first + row) * (block.vectors.size() / block.size);
    for (const VectorColumn& vector : schema.vectors) {
      to = std::transform(element, element + vector.width, to,
                          [&](float each) { return each * vector.factor; });
      element += vector.width;
    }
    if (schema.time) statistics::time_features(*schema.time, block.times[first + row], to);
  }
}

void encode(const rows::RowBlock& block, const Schema& schema, const SampleHeader& header,
            std::span<const schema::LabelCoder> coders, rows::ByPart<Piece>& pieces) {
  rows::ByPart<char*> ends;
  for (const rows::Part part : rows::kParts) {
    pieces[part].records.resize(static_cast<std::size_t>(std::ranges::count(block.parts, part)) *
                                Offsets(header).record_size);
    pieces[part].entries.clear();
    ends[part] = pieces[part].records.data();
  }
  constexpr std::size_t kRowsAtOnce = 64;
  std::vector<float> features(std::min(kRowsAtOnce, block.size) * header.features);
  std::vector<float> values = block.values;
  statistics::scale_entries(schema, block.items, values);
  std::size_t entry = 0;
  for (std::size_t row = 0; row < block.size; ++row) {
    if (row % kRowsAtOnce == 0)
      scale_rows(block, schema, row, std::min(kRowsAtOnce, block.size - row), header.features,
                 features.data());
    std::string& entries = pieces[block.parts[row]].entries;
    char* to = ends[block.parts[row]];
    for (const std::uint32_t end : std::span(block.ends).subspan(row * header.lists(), header.lists())) {
      const Extent extent{entries.size() / kEntryBytes, end - entry};
      put(to, &extent, 1);
      append(entries, block.items.data() + entry, extent.count);
      append(entries, values.data() + entry, extent.count);
      entry = end;
    }
    put(to, block.ids.data() + row * header.categories, header.categories);
    put(to, features.data() + row % kRowsAtOnce * header.features, header.features);
    for (std::size_t task = 0; task < header.labels; ++task) {
      const std::optional<float> code = coders[task].code(block.labels[row * header.labels + task]);
      require(code.has_value(), "every label that was kept has a class");
      const float label = code.value_or(0);
      put(to, &label, 1);
    }
    if (header.weights != 0) put(to, &block.weights[row], 1);
    if (header.groups != 0) put(to, &block.groups[row], 1);
    ends[block.parts[row]] = to;
  }
}

class SampleWriter {
 public:
  SampleWriter(const std::string& folder, const SampleHeader& header)
      : folder_(folder), file_(files::File::create_aside(folder)), header_(header) {}

  void add(Piece& piece) {
    const Offsets offsets(header_);
    for (std::size_t record = 0; offsets.ids > 0 && record < piece.records.size();
         record += offsets.record_size) {
      for (std::size_t at = record; at < record + offsets.ids; at += sizeof(Extent)) {
        Extent extent{};
        std::memcpy(&extent, &piece.records[at], sizeof extent);
        extent.first += header_.entries;
        std::memcpy(&piece.records[at], &extent, sizeof extent);
      }
    }
    file_.write(records_end_, piece.records.data(), piece.records.size());
    file_.write(offsets.file_size, piece.entries.data(), piece.entries.size());
    records_end_ += piece.records.size();
    header_.entries += piece.entries.size() / kEntryBytes;
    records_.add(piece.records);
    entries_.add(piece.entries);
  }

  Hash128 finish() {
    require(records_end_ == Offsets(header_).entries, "every sample was written");
    header_.check = header_.expected_check();
    file_.write(0, &header_, sizeof header_);
    const Hash128 digest = digest_of(header_, records_.digest(), entries_.digest());
    file_.publish(sample_path(folder_, digest));
    return digest;
  }

 private:
  std::string folder_;
  files::File file_;
  SampleHeader header_;
  std::uint64_t records_end_ = sizeof(SampleHeader);
  Hasher records_;
  Hasher entries_;
};

Error damaged(const std::string& path) {
  return {Error::Kind::kFailure,
          {path},
          "the cached samples are damaged, or from another version",
          "run the job again, which rebuilds them"};
}

// Keeps the mapped part of a large file to about one window of the shuffle, and not all that was ever read.
class ResidentPages {
 public:
  explicit ResidentPages(std::uint64_t samples) : touched_(ceil_div(samples, kBlockSamples)) {}

  // Returns whether to give the memory back before these samples are read.
  bool overflows_with(std::span<const std::uint64_t> numbers) {
    const std::scoped_lock lock(mutex_);
    if (touch(numbers) <= kMostBlocks) return false;
    std::ranges::fill(touched_, 0);
    count_ = 0;
    touch(numbers);
    return true;
  }

 private:
  static constexpr std::uint64_t kBlockSamples = sampling::SampleOrder::kBlockSamples;
  static constexpr std::uint64_t kMostBlocks = sampling::SampleOrder::kMostWindowBlocks + 1;

  std::uint64_t touch(std::span<const std::uint64_t> numbers) {
    for (const std::uint64_t number : numbers)
      count_ += 1 - std::exchange(touched_[number / kBlockSamples], 1);
    return count_;
  }

  std::mutex mutex_;
  std::vector<std::uint8_t> touched_;
  std::uint64_t count_ = 0;
};

class MappedSamples final : public Samples {
 public:
  MappedSamples(std::string path, Bytes content)
      : path_(std::move(path)),
        bytes_(std::move(content)),
        header_(read_header()),
        offsets_(header_),
        residence_(header_.samples) {}

  std::uint64_t size() const override { return header_.samples; }
  std::string locator() const override { return path_; }

  Batch read(std::span<const std::uint64_t> numbers) const override {
    require(std::ranges::all_of(numbers, [this](std::uint64_t number) { return number < size(); }),
            "a sample exists");
    if (!path_.empty() && residence_.overflows_with(numbers)) storage::real_files().page_out(bytes_);
    Batch batch{.size = numbers.size(),
                .numbers = Array<float>::allocate(numbers.size() * header_.features),
                .ids = Array<std::uint64_t>::allocate(numbers.size() * header_.categories),
                .labels = Array<float>::allocate(numbers.size() * header_.labels)};
    if (header_.weights != 0) batch.weights = Array<float>::allocate(numbers.size());
    if (header_.groups != 0) batch.groups = Array<std::uint64_t>::allocate(numbers.size());
    parallel_blocks(numbers.size(), kRowsPerTask, [&](std::size_t begin, std::size_t end) {
      for (std::size_t row = begin; row < end; ++row) {
        if (row + kPrefetchRows < end) prefetch(record(numbers[row + kPrefetchRows]), offsets_.record_size);
        const std::byte* from = record(numbers[row]);
        copy(from + offsets_.ids, batch.ids, row * header_.categories, header_.categories);
        copy(from + offsets_.features, batch.numbers, row * header_.features, header_.features);
        copy(from + offsets_.label, batch.labels, row * header_.labels, header_.labels);
        if (header_.weights != 0) copy(from + offsets_.weight, batch.weights, row, 1);
        if (header_.groups != 0) copy(from + offsets_.group, batch.groups, row, 1);
      }
    });
    for (std::size_t bag = 0; bag < header_.bags; ++bag) batch.bags.push_back(read_lists(numbers, bag));
    if (header_.sparse != 0) {
      const Bags lists = read_lists(numbers, 0);
      std::tie(batch.offsets, batch.ids, batch.values) = std::tie(lists.offsets, lists.ids, lists.weights);
    }
    return batch;
  }

 private:
  SampleHeader read_header() const {
    SampleHeader header;
    if (bytes_.size() >= sizeof header) std::memcpy(&header, bytes_.data(), sizeof header);
    if (!is_sound(header, bytes_.size())) throw damaged(path_);
    return header;
  }

  const std::byte* record(std::uint64_t number) const {
    return bytes_.data() + sizeof(SampleHeader) + number * offsets_.record_size;
  }
  const std::byte* entries(const Extent& extent) const {
    return bytes_.data() + offsets_.entries + extent.first * kEntryBytes;
  }

  static void prefetch(const std::byte* from, std::size_t size) {
    for (std::size_t at = 0; at < size; at += kCacheLine) __builtin_prefetch(from + at);
    __builtin_prefetch(from + size - 1);
  }

  template <class T>
  static void copy(const std::byte* from, const Array<T>& to, std::size_t first, std::size_t count) {
    if (count > 0) std::memcpy(to.data() + first, from, count * sizeof(T));
  }

  Bags read_lists(std::span<const std::uint64_t> numbers, std::size_t list) const {
    Bags lists;
    const auto extents = Array<Extent>::allocate(numbers.size());
    lists.offsets = Array<std::uint32_t>::filled(numbers.size() + 1, 0);
    std::uint64_t total = 0;
    for (std::size_t row = 0; row < numbers.size(); ++row) {
      copy(record(numbers[row]) + list * sizeof(Extent), extents, row, 1);
      const Extent& extent = extents[row];
      if (extent.first > header_.entries || extent.count > header_.entries - extent.first)
        throw damaged(path_);
      total += extent.count;
      if (total > std::numeric_limits<std::uint32_t>::max()) {
        throw failure("a batch has over 4 billion entries", "use a smaller train.batch");
      }
      lists.offsets[row + 1] = static_cast<std::uint32_t>(total);
    }
    lists.ids = Array<std::uint64_t>::allocate(total);
    lists.weights = Array<float>::allocate(total);
    for (std::size_t row = 0; row < numbers.size(); ++row) {
      if (row + kPrefetchRows < numbers.size())
        prefetch(entries(extents[row + kPrefetchRows]), 3 * kCacheLine);
      const Extent& extent = extents[row];
      copy(entries(extent), lists.ids, lists.offsets[row], extent.count);
      copy(entries(extent) + extent.count * sizeof(std::uint64_t), lists.weights, lists.offsets[row],
           extent.count);
    }
    return lists;
  }

  std::string path_;
  Bytes bytes_;
  SampleHeader header_;
  Offsets offsets_;
  mutable ResidentPages residence_;
};

}  // namespace

std::string sample_path(const std::string& folder, const Hash128& digest) {
  return folder + "/" + digest.hex() + ".samples";
}

rows::ByPart<std::optional<Hash128>> write_samples(rows::Spill& rows, const rows::Partition& partition,
                                                   const Schema& schema,
                                                   std::span<const schema::Column> columns,
                                                   const std::string& folder) {
  const std::vector<schema::LabelCoder> coders = schema::coders_of(schema);
  const SampleHeader shape = header_for(schema, columns, 0);
  rows::ByPart<std::unique_ptr<SampleWriter>> writers;
  for (const rows::Part part : rows::kParts) {
    if (partition.count(part) > 0)
      writers[part] =
          std::make_unique<SampleWriter>(folder, header_for(schema, columns, partition.count(part)));
  }
  // While some blocks are encoded, those before them are written.
  std::vector<rows::ByPart<Piece>> encoded;
  std::vector<rows::ByPart<Piece>> waiting;
  const auto write_waiting = [&] {
    for (rows::ByPart<Piece>& pieces : waiting) {
      for (const rows::Part part : rows::kParts) {
        if (writers[part]) writers[part]->add(pieces[part]);
      }
    }
  };
  rows.drain(partition, [&](std::span<const rows::RowBlock> blocks) {
    encoded.resize(blocks.size());
    parallel_for(blocks.size() + 1, [&](std::size_t task) {
      if (task == 0) return write_waiting();
      encode(blocks[task - 1], schema, shape, coders, encoded[task - 1]);
    });
    std::swap(encoded, waiting);
  });
  write_waiting();
  rows::ByPart<std::optional<Hash128>> digests;
  for (const rows::Part part : rows::kParts) {
    if (writers[part]) digests[part] = writers[part]->finish();
  }
  return digests;
}

std::shared_ptr<const Samples> samples_in_memory(rows::RowBlock block, const Schema& schema) {
  SampleHeader header = header_for(schema, {}, block.size);
  header.entries = block.items.size();
  header.check = header.expected_check();
  block.parts.assign(block.size, rows::Part::kTrain);
  rows::ByPart<Piece> pieces;
  encode(block, schema, header, {}, pieces);
  const Piece& piece = pieces[rows::Part::kTrain];
  const Bytes content = Bytes::allocate(Offsets(header).file_size);
  char* to = reinterpret_cast<char*>(content.data());
  put(to, &header, 1);
  put(to, piece.records.data(), piece.records.size());
  put(to, piece.entries.data(), piece.entries.size());
  return std::make_shared<MappedSamples>("", content);
}

Hash128 write_dense_samples(std::uint64_t count, const Schema& schema, const std::string& folder,
                            const std::function<void(std::uint64_t, std::span<float>)>& make) {
  constexpr std::size_t kFloatsAtOnce = std::size_t{1} << 20U;
  const std::size_t width = schema.number_features() + 1;
  const std::size_t at_once = ceil_div(kFloatsAtOnce, width);
  SampleWriter writer(
      folder, header_for(schema, std::array{schema::Column{.role = schema::ColumnRole::kLabel}}, count));
  for (std::uint64_t first = 0; first < count; first += at_once) {
    std::vector<float> floats(std::min(at_once, count - first) * width);
    parallel_for(floats.size() / width,
                 [&](std::size_t row) { make(first + row, std::span(floats).subspan(row * width, width)); });
    Piece piece;
    append(piece.records, floats.data(), floats.size());
    writer.add(piece);
  }
  return writer.finish();
}

bool samples_are_intact(const std::string& folder, const Hash128& digest) {
  try {
    const files::File file = files::File::open(sample_path(folder, digest));
    SampleHeader header;
    file.read(0, &header, sizeof header);
    if (!is_sound(header, file.size()))
      return is_intact_text(file, digest) || is_intact_history(file, digest);
    const Offsets offsets(header);
    return digest == digest_of(header, file.hash(sizeof header, offsets.entries - sizeof header),
                               file.hash(offsets.entries, offsets.file_size - offsets.entries));
  } catch (const Error&) {
    return false;
  }
}

}  // namespace lockstep::data::cache

lockstep::Batch lockstep::read_run(const Samples& samples, std::uint64_t first, std::uint64_t count) {
  std::vector<std::uint64_t> numbers(std::min(count, samples.size() - first));
  std::iota(numbers.begin(), numbers.end(), first);
  return samples.read(numbers);
}

std::shared_ptr<const lockstep::Samples> lockstep::open_samples(const std::string& locator) {
  const Bytes content = lockstep::storage::real_files().map(locator);
  if (auto text = data::cache::open_text(locator, content)) return text;
  if (auto histories = data::cache::open_histories(locator, content)) return histories;
  return std::make_shared<data::cache::MappedSamples>(locator, content);
}
