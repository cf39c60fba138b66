#include "store/checkpoint/shard_file.h"

#include <algorithm>
#include <charconv>

#include "devices/thread_pool.h"
#include "store/checkpoint/shard_check.h"
#include "store/gradient.h"

namespace lockstep::checkpoint {
namespace {

constexpr const char* kShardFormat = "checkpoint-shard";
constexpr unsigned kShardVersion = 3;
constexpr const char* kRanges = "dense.ranges";
// Values cross between the file and the device in pieces of this size, so memory stays bounded, and a commit
// never waits long for the writer.
constexpr std::size_t kPieceFloats = std::size_t{1} << 18;

std::string aged(std::size_t age, const std::string& name) {
  return age == 0 ? name : "past/" + std::to_string(age) + "/" + name;
}

std::string waiting_name(const TableSpec& table, const char* part) {
  return "waiting/" + table.name + "." + part;
}

Array<std::uint32_t> narrowed(const Array<std::uint64_t>& numbers) {
  auto narrow = Array<std::uint32_t>::allocate(numbers.size());
  std::ranges::transform(numbers, narrow.begin(), [](std::uint64_t number) {
    return static_cast<std::uint32_t>(std::min<std::uint64_t>(number, UINT32_MAX));
  });
  return narrow;
}

// Calls visit(first, count) in order. Each call counts as progress.
template <class Visit>
void in_pieces(std::size_t size, std::size_t piece, const Visit& visit) {
  for (std::size_t first = 0; first < size; first += piece)
    parallel_for(1, [&](std::size_t /*only*/) { visit(first, std::min(piece, size - first)); });
}

// Hashes (name, block or id, values).
class Fingerprinter {
 public:
  void add(std::uint64_t name_hash, std::uint64_t key, ConstMatrix values) {
    record_.assign(reinterpret_cast<const char*>(&key), sizeof key);
    for (std::size_t r = 0; r < values.rows; ++r)
      record_.append(reinterpret_cast<const char*>(values.row(r)), values.width * sizeof(float));
    sum_ += hash128(record_.data(), record_.size(), name_hash);
  }
  void add(std::uint64_t name_hash, std::uint64_t id, std::uint64_t number) {
    const std::array record{id, number};
    sum_ += hash128(record.data(), sizeof record, name_hash);
  }
  Hash128 sum() const { return sum_; }

 private:
  std::string record_;
  Hash128 sum_;
};

template <class T>
void append(SafetensorsWriter& writer, const Array<T>& array) {
  in_pieces(array.size(), kPieceFloats,
            [&](std::size_t first, std::size_t count) { writer.append(&array[first], count * sizeof(T)); });
}

// In the order in which save_shard() writes them.
std::vector<TensorHeader> headers_of(const Snapshot& snapshot, const std::vector<Array<std::uint64_t>>& ids,
                                     const std::vector<ParameterSlice>& past) {
  const std::vector<TableSpec>& tables = snapshot.setup().layout.tables;
  std::size_t weights = 0;
  for (const tables::DenseRange range : snapshot.ranges()) weights += range.size;
  std::vector<TensorHeader> headers{{kRanges, ElementType::kU64, {2 * snapshot.ranges().size()}}};
  std::vector<TensorHeader> floats;
  for (std::size_t age = 0; age <= past.size(); ++age) {
    floats.push_back(
        {aged(age, "dense"), ElementType::kF32, {age == 0 ? snapshot.dense_planes() : 1, weights}});
    for (std::size_t t = 0; t < tables.size(); ++t) {
      const std::size_t rows = age == 0 ? ids[t].size() : past[age - 1].tables[t].ids.size();
      headers.push_back({aged(age, tables[t].name + ".ids"), ElementType::kU64, {rows}});
      floats.push_back({aged(age, tables[t].name + ".rows"),
                        ElementType::kF32,
                        {rows, age == 0 ? snapshot.row_floats(t) : tables[t].width}});
    }
  }
  for (std::size_t t = 0; t < tables.size(); ++t) {
    if (snapshot.keeps_ages(t))
      headers.push_back({tables[t].name + ".ages", ElementType::kU64, {ids[t].size()}});
    const std::optional<TableRows>& waiting = snapshot.waiting(t);
    if (!waiting) continue;
    for (const char* part : {"ids", "counts", "ages"})
      headers.push_back({waiting_name(tables[t], part), ElementType::kU64, {waiting->ids.size()}});
  }
  headers.insert(headers.end(), floats.begin(), floats.end());
  return headers;
}

// The file has each plane whole, but a block's hash covers all its planes, so the first plane reads them all.
void write_dense(Snapshot& snapshot, SafetensorsWriter& writer, Fingerprinter& fingerprint) {
  const std::uint64_t name = hash64("dense");
  for (std::size_t plane = 0; plane < snapshot.dense_planes(); ++plane) {
    for (const tables::DenseRange range : snapshot.ranges()) {
      in_pieces(range.size, kPieceFloats, [&](std::size_t done, std::size_t count) {
        const tables::DenseRange piece{range.first + done, count};
        if (plane > 0) return append(writer, snapshot.dense(piece, plane));
        const Array<float> values = snapshot.dense(piece);
        append(writer, values.slice(0, count));
        const Matrix planes = packed_matrix(values.data(), snapshot.dense_planes(), count);
        for (std::size_t first = 0; first < count; first += kDenseBlock)
          fingerprint.add(name, (piece.first + first) / kDenseBlock, planes.columns(first, kDenseBlock));
      });
    }
  }
  snapshot.done_with_dense();
}

// The ages of a table's rows, and its waiting list.
void write_bookkeeping(Snapshot& snapshot, std::size_t table, const Array<std::uint64_t>& ids,
                       SafetensorsWriter& writer, Fingerprinter& fingerprint) {
  const TableSpec& spec = snapshot.setup().layout.tables[table];
  const auto write = [&](const std::string& name, const Array<std::uint64_t>& keys, const auto& numbers_of) {
    const std::uint64_t name_hash = hash64(name);
    in_pieces(keys.size(), kPieceFloats / 4, [&](std::size_t first, std::size_t count) {
      const auto wide = Array<std::uint64_t>::allocate(count);
      std::ranges::copy(numbers_of(first, count), wide.begin());
      append(writer, wide);
      for (std::size_t i = 0; i < count; ++i) fingerprint.add(name_hash, keys[first + i], wide[i]);
    });
  };
  if (snapshot.keeps_ages(table)) {
    write(spec.name + ".ages", ids, [&](std::size_t first, std::size_t count) {
      return snapshot.ages(table, ids.slice(first, count));
    });
  }
  const std::optional<TableRows>& waiting = snapshot.waiting(table);
  if (!waiting) return;
  append(writer, waiting->ids);
  write(waiting_name(spec, "counts"), waiting->ids,
        [counts = waiting->counts](std::size_t first, std::size_t count) {
          return counts.slice(first, count);
        });
  write(waiting_name(spec, "ages"), waiting->ids,
        [ages = waiting->ages](std::size_t first, std::size_t count) { return ages.slice(first, count); });
}

void write_rows(Snapshot& snapshot, std::size_t table, const Array<std::uint64_t>& ids,
                SafetensorsWriter& writer, Fingerprinter& fingerprint) {
  const std::uint64_t name = hash64("table/" + snapshot.setup().layout.tables[table].name);
  const std::size_t stride = snapshot.row_floats(table);
  in_pieces(ids.size(), ceil_div(kPieceFloats, stride), [&](std::size_t first, std::size_t count) {
    const Array<float> rows = snapshot.rows(table, ids.slice(first, count));
    append(writer, rows);
    for (std::size_t r = 0; r < count; ++r)
      fingerprint.add(name, ids[first + r], packed_matrix(&rows[r * stride], 1, stride));
  });
}

std::vector<DensePiece> read_dense(storage::Files& files, const std::vector<ShardFile::Dense>& stored,
                                   const std::vector<tables::DenseRange>& ranges, std::size_t planes) {
  std::vector<DensePiece> pieces;
  for (const tables::DenseRange range : ranges) {
    const auto values = Array<float>::allocate(planes * range.size);
    for (const ShardFile::Dense& part : stored) {
      const std::size_t begin = std::max(range.first, part.first);
      const std::size_t end = std::min(range.end(), part.first + part.planes.width);
      for (std::size_t plane = 0; begin < end && plane < planes; ++plane) {
        in_pieces(end - begin, kPieceFloats, [&](std::size_t done, std::size_t count) {
          part.read(files, plane, begin + done,
                    values.span().subspan(plane * range.size + begin + done - range.first, count));
        });
      }
    }
    pieces.push_back({range.first, values});
  }
  return pieces;
}

void check_fit(const ShardFile& file, const Shard& shard) {
  const std::vector<TableSpec>& tables = shard.setup().layout.tables;
  if (file.oldest_age() != shard.setup().staleness.steps)
    throw file.damaged("it does not fit train.staleness");
  for (std::size_t age = 0; age <= file.oldest_age(); ++age) {
    for (const ShardFile::Dense& dense : file.dense(age)) {
      if (dense.planes.rows != (age == 0 ? shard.dense_planes() : 1))
        throw file.damaged("its dense state does not fit the optimizer");
    }
    for (std::size_t t = 0; t < tables.size(); ++t) {
      if (file.table(tables[t], age).values.width != (age == 0 ? shard.row_floats(t) : tables[t].width))
        throw file.damaged("a table's rows do not fit the optimizer");
    }
  }
}

// A reader skips a file by what its header says, and does not hash it, so the headers must vouch for each
// other.
void check_slots(const std::vector<ShardFile>& stored) {
  if (std::ranges::all_of(stored, [](const ShardFile& file) { return file.slots().all(); })) return;
  tables::SlotSet covered;
  for (const ShardFile& file : stored) {
    if ((covered & file.slots()).any()) throw file.damaged("the shards do not hold each slot once");
    covered |= file.slots();
  }
  if (!covered.all()) throw stored.back().damaged("the shards do not hold each slot once");
}

TableRows past_rows(const std::vector<ShardFile>& stored, const TableSpec& table, std::size_t age,
                    const tables::SlotSet& slots) {
  std::vector<std::uint64_t> ids;
  std::vector<float> values;
  for (const ShardFile& file : stored) {
    const ShardFile::Rows rows = file.table(table, age);
    const TableRows picked = rows_in(*cpu_kernels(), rows.piece(0, rows.ids.size()), slots);
    ids.insert(ids.end(), picked.ids.begin(), picked.ids.end());
    values.insert(values.end(), picked.values.begin(), picked.values.end());
  }
  return {Array<std::uint64_t>::copy_of(ids), Array<float>::copy_of(values)};
}

Shard::Contents all_but_rows(storage::Files& files, const std::vector<ShardFile>& stored, const Shard& shard,
                             const tables::SlotSet& slots) {
  const WeightLayout& layout = shard.setup().layout;
  const std::vector<tables::DenseRange> ranges = tables::dense_ranges(slots, layout.dense_size);
  Shard::Contents contents{{read_dense(files, dense_in_order(stored), ranges, shard.dense_planes())}};
  contents.state.tables.resize(layout.tables.size());
  for (std::size_t age = 1; age <= shard.setup().staleness.steps; ++age) {
    ParameterSlice& past =
        contents.past.emplace_back(ParameterSlice{read_dense(files, dense_in_order(stored, age), ranges, 1)});
    for (const TableSpec& table : layout.tables) past.tables.push_back(past_rows(stored, table, age, slots));
  }
  return contents;
}

void read_rows(const ShardFile& file, ShardCheck& check, Shard& shard, const tables::SlotSet& slots) {
  const std::shared_ptr<Kernels> host = cpu_kernels();
  const std::vector<TableSpec>& tables = shard.setup().layout.tables;
  for (std::size_t t = 0; t < tables.size(); ++t) {
    shard.add_waiting(t, rows_in(*host, file.waiting(tables[t]), slots));
    const ShardFile::Rows rows = file.table(tables[t]);
    in_pieces(rows.ids.size(), ceil_div(kPieceFloats, rows.values.width),
              [&](std::size_t first, std::size_t count) {
                shard.add_rows(t, rows_in(*host, rows.piece(first, count), slots));
                check.reach(rows.values.row(first + count));
              });
  }
}

}  // namespace

SavedShard save_shard(Snapshot& snapshot, storage::Files& files, const std::string& folder,
                      std::size_t number, std::size_t count) {
  std::vector<Array<std::uint64_t>> ids;
  while (ids.size() < snapshot.setup().layout.tables.size()) ids.push_back(snapshot.ids(ids.size()));
  const std::vector<ParameterSlice> past = snapshot.past();
  const bool has_tables = !ids.empty();
  files.make_folders(folder);
  SafetensorsWriter writer(files, shard_path(folder, number), headers_of(snapshot, ids, past),
                           {{"lockstep.format", kShardFormat},
                            {"lockstep.version", std::to_string(kShardVersion)},
                            {"shards", std::to_string(count)},
                            {"past", std::to_string(past.size())},
                            {"slots", snapshot.slots().to_string()},
                            {"ages", has_tables && snapshot.keeps_ages(0) ? "1" : "0"},
                            {"waiting", has_tables && snapshot.waiting(0) ? "1" : "0"}});
  for (const tables::DenseRange range : snapshot.ranges()) {
    const std::array<std::uint64_t, 2> bounds{range.first, range.size};
    writer.append(bounds.data(), sizeof bounds);
  }
  for (const Array<std::uint64_t>& some : ids) append(writer, some);
  for (const ParameterSlice& slice : past) {
    for (const TableRows& rows : slice.tables) append(writer, rows.ids);
  }
  Fingerprinter fingerprint;
  for (std::size_t t = 0; t < ids.size(); ++t) write_bookkeeping(snapshot, t, ids[t], writer, fingerprint);
  write_dense(snapshot, writer, fingerprint);
  for (std::size_t t = 0; t < ids.size(); ++t) write_rows(snapshot, t, ids[t], writer, fingerprint);
  for (const ParameterSlice& slice : past) {
    for (const DensePiece& piece : slice.dense) append(writer, piece.values);
    for (const TableRows& rows : slice.tables) append(writer, rows.values);
  }
  const Hash128 checksum = writer.finish();
  return {{writer.size(), checksum}, fingerprint.sum()};
}

ShardFile::ShardFile(storage::Files& files, const std::string& path) : file_(files, path) {
  file_.expect_format(kShardFormat, kShardVersion);
  version_ = number("lockstep.version");
}

tables::SlotSet ShardFile::slots() const {
  if (version_ < 3) return tables::SlotSet().set();
  const std::string& digits = file_.metadata("slots");
  if (digits.size() != tables::kSlots || digits.find_first_not_of("01") != std::string::npos)
    throw damaged("its slots are not a set");
  return tables::SlotSet(digits);
}

Array<std::uint64_t> ShardFile::list(const std::string& name, std::size_t size) const {
  Array<std::uint64_t> numbers = file_.ids(name);
  if (numbers.size() != size) throw damaged(name + " does not fit its ids");
  return numbers;
}

TableRows ShardFile::waiting(const TableSpec& table) const {
  if (!has("waiting")) return {};
  const Array<std::uint64_t> ids = file_.ids(waiting_name(table, "ids"));
  return {.ids = ids,
          .counts = narrowed(list(waiting_name(table, "counts"), ids.size())),
          .ages = narrowed(list(waiting_name(table, "ages"), ids.size()))};
}

void ShardFile::Dense::read(storage::Files& files, std::size_t plane, std::size_t from,
                            std::span<float> values) const {
  const float* stored = &planes(plane, from - first);
  std::copy_n(stored, values.size(), values.data());
  page_out_behind(files, planes.data, stored, stored + values.size());
}

TableRows ShardFile::Rows::piece(std::size_t first, std::size_t count) const {
  return {.ids = ids.slice(first, count),
          .values = floats.slice(first * values.width, count * values.width),
          .ages = ages.empty() ? Array<std::uint32_t>() : narrowed(ages.slice(first, count))};
}

std::size_t ShardFile::number(const std::string& key) const {
  const std::string& text = file_.metadata(key);
  std::size_t value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc())
    throw damaged(key + " is not a number");
  return value;
}

ConstMatrix ShardFile::matrix(const std::string& name) const {
  const std::vector<std::size_t>& shape = file_.shape(name);
  if (shape.size() != 2) throw damaged(name + " is not a matrix");
  return packed_matrix(file_.floats(name, shape).data(), shape[0], shape[1]);
}

std::vector<ShardFile::Dense> ShardFile::dense(std::size_t age) const {
  const ConstMatrix all = matrix(aged(age, "dense"));
  if (all.rows == 0) throw damaged("its dense weights are missing");
  if (version_ == 1)
    return all.width == 0 ? std::vector<Dense>() : std::vector{Dense{number("first_weight"), all}};
  const Array<std::uint64_t> ranges = file_.ids(kRanges);
  std::vector<Dense> pieces;
  std::size_t used = 0;
  for (std::size_t i = 0; i + 1 < ranges.size() && ranges[i + 1] <= all.width - used; i += 2) {
    pieces.push_back({ranges[i], all.columns(used, ranges[i + 1])});
    used += ranges[i + 1];
  }
  if (2 * pieces.size() != ranges.size() || used != all.width)
    throw damaged("its dense ranges do not fit its weights");
  return pieces;
}

ShardFile::Rows ShardFile::table(const TableSpec& table, std::size_t age) const {
  Rows rows{file_.ids(aged(age, table.name + ".ids")), matrix(aged(age, table.name + ".rows"))};
  if (rows.values.rows != rows.ids.size() || rows.values.width < table.width)
    throw damaged(table.name + " does not fit the model");
  rows.floats = file_.floats(aged(age, table.name + ".rows"), {rows.values.rows, rows.values.width});
  if (age == 0 && has("ages")) rows.ages = list(table.name + ".ages", rows.ids.size());
  return rows;
}

std::vector<ShardFile::Dense> dense_in_order(const std::vector<ShardFile>& shards, std::size_t age) {
  std::vector<ShardFile::Dense> pieces;
  for (const ShardFile& shard : shards) std::ranges::copy(shard.dense(age), std::back_inserter(pieces));
  std::ranges::sort(pieces, {}, &ShardFile::Dense::first);
  return pieces;
}

std::vector<ShardFile> open_shard_files(storage::Files& files, const std::string& folder,
                                        const WeightLayout& layout) {
  std::vector<ShardFile> opened;
  do {
    opened.emplace_back(files, shard_path(folder, opened.size()));
  } while (opened.size() < opened[0].shard_count());
  std::size_t covered = 0;
  for (const ShardFile::Dense& piece : dense_in_order(opened)) {
    if (piece.first != covered) throw opened[0].damaged("the shards do not hold each dense block once");
    covered += piece.planes.width;
  }
  if (covered != layout.dense_size) throw opened.back().damaged("its dense weights do not fit the model");
  return opened;
}

void restore_shard(Shard& shard, const tables::SlotSet& slots, storage::Files& files,
                   const std::string& folder, std::span<const ShardRecord> records) {
  std::vector<ShardCheck> checks;
  try {
    std::vector<ShardFile> stored = open_shard_files(files, folder, shard.setup().layout);
    if (!records.empty() && records.size() != stored.size())
      throw stored[0].damaged("its number of shards is not the manifest's");
    for (const ShardFile& file : stored) check_fit(file, shard);
    check_slots(stored);

    std::vector<ShardFile> needed;
    for (std::size_t i = 0; i < stored.size(); ++i) {
      if ((stored[i].slots() & slots).none()) continue;
      checks.emplace_back(files, shard_path(folder, i), stored[i].file().bytes(),
                          records.empty() ? std::nullopt : std::optional(records[i]));
      needed.push_back(std::move(stored[i]));
    }
    shard.unpack(slots, all_but_rows(files, needed, shard, slots));
    for (std::size_t i = 0; i < needed.size(); ++i) read_rows(needed[i], checks[i], shard, slots);
  } catch (const Error&) {
    // Damage is the likelier cause, and only a checksum tells which file has it.
    check_shards(files, folder, records);
    throw;
  }
  for (ShardCheck& check : checks) check.finish();
}

}  // namespace lockstep::checkpoint
