#include "store/model_file/stored_table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/arithmetic.h"
#include "store/checkpoint/safetensors.h"
#include "store/tables/placement.h"

namespace lockstep::model_file {

// Rows in ascending order of id. Most ids are hashes, so their leading bits tell nearly where each one is.
class StoredTable::Run : public Part {
 public:
  static constexpr std::size_t kCounted = 8;

  // index() must then see every id.
  explicit Run(Part part) : Part(std::move(part)), least_(ids[0]), span_(ids.span().back() - least_) {
    constexpr std::size_t kMostBuckets = std::size_t{1} << 20;
    constexpr std::size_t kBucketsInTheCache = 8192;  // Ids that are no hashes lie closer in places.
    const std::size_t buckets =
        std::clamp(ids.size() / 2, std::min(16 * ids.size(), kBucketsInTheCache), kMostBuckets);
    shift_ = static_cast<unsigned>(std::bit_width(span_ / buckets));
    starts_.reserve((span_ >> shift_) + 2);
  }

  // Changes, which lie in memory.
  Run(std::span<const std::uint64_t> changed, std::vector<float> values, std::vector<bool> removed)
      : Run({Array<std::uint64_t>::copy_of(changed)}) {
    values_ = std::move(values);
    removed_ = std::move(removed);
    rows = {RowType::kF32, std::as_bytes(std::span(values_)).data(),
            values_.size() / ids.size() * sizeof(float)};
    for (std::size_t row = 0; row < ids.size(); ++row) index(row);
  }

  // Returns whether the id is in order.
  bool index(std::size_t row) {
    if (ids[row] - least_ > span_ || (row > 0 && ids[row] <= ids[row - 1])) return false;
    starts_.resize(((ids[row] - least_) >> shift_) + 1, row);
    if (row + 1 == ids.size()) starts_.push_back(ids.size());
    return true;
  }

  // Where its bucket begins and then ends. Null if the id is out of range.
  const std::size_t* bucket_of(std::uint64_t id) const {
    return id - least_ > span_ ? nullptr : &starts_[(id - least_) >> shift_];
  }

  [[gnu::always_inline]] std::optional<std::size_t> row_of(std::uint64_t id) const {
    const std::size_t* bucket = bucket_of(id);
    if (bucket == nullptr) return std::nullopt;
    // Counting has no branch to guess wrong. The last id is no less than this one, so either way ends on a
    // row.
    const std::uint64_t* const first = ids.data() + bucket[0];
    std::size_t before = 0;
    if (bucket[1] - bucket[0] <= kCounted && bucket[0] + kCounted <= ids.size()) {
#pragma GCC unroll 8
      for (std::size_t at = 0; at < kCounted; ++at) before += first[at] < id ? 1 : 0;
    } else {
      before = static_cast<std::size_t>(std::lower_bound(first, first + (bucket[1] - bucket[0]), id) - first);
    }
    return first[before] == id ? std::optional(bucket[0] + before) : std::nullopt;
  }

  bool is_removed(std::size_t row) const { return !removed_.empty() && removed_[row]; }

 private:
  std::uint64_t least_;
  std::uint64_t span_;
  unsigned shift_ = 0;
  std::vector<std::size_t> starts_;
  std::vector<float> values_;
  std::vector<bool> removed_;
};

StoredTable::StoredTable(storage::Files& files, std::size_t width, std::vector<Part> parts, Cut cut,
                         const std::function<Error(std::size_t)>& unsorted)
    : files_(&files), width_(width), part_of_slot_(cut == Cut::kBySlot ? tables::kSlots : 0) {
  constexpr std::size_t kIdsAtOnce = std::size_t{1} << 18;
  for (std::size_t number = 0; number < parts.size(); ++number) {
    if (parts[number].ids.empty()) continue;
    const auto run = std::make_shared<Run>(std::move(parts[number]));
    const Array<std::uint64_t>& ids = run->ids;
    if (cut == Cut::kById && size_ > 0 && ids[0] <= parts_.back()->ids.span().back()) throw unsorted(number);
    for (std::size_t first = 0; first < ids.size(); first += kIdsAtOnce) {
      const std::size_t end = std::min(ids.size(), first + kIdsAtOnce);
      for (std::size_t i = first; i < end; ++i) {
        if (!run->index(i)) throw unsorted(number);
        if (cut == Cut::kBySlot)
          part_of_slot_[tables::slot_of(ids[i])] = static_cast<std::uint16_t>(parts_.size());
      }
      checkpoint::page_out_behind(files, ids.data(), ids.data() + first, ids.data() + end);
    }
    size_ += ids.size();
    parts_.push_back(run);
  }
}

StoredTable StoredTable::with(const StoredTable& changed, std::span<const std::uint64_t> removed) const {
  // Runs that grow by this factor keep both a lookup and the copying short.
  constexpr std::size_t kGrowth = 8;
  StoredTable table = *this;
  const auto add = [&](std::span<const std::uint64_t> ids, std::vector<float> values, bool removes) {
    if (ids.empty()) return;
    const auto held = static_cast<std::size_t>(
        std::ranges::count_if(ids, [&](std::uint64_t id) { return table.contains(id); }));
    table.size_ = table.size_ - held + (removes ? 0 : ids.size());
    auto run = std::make_shared<const Run>(ids, std::move(values),
                                           std::vector<bool>(removes ? ids.size() : 0, true));
    auto older = table.changes_.begin();
    for (; older != table.changes_.end() && (*older)->ids.size() < kGrowth * run->ids.size(); ++older)
      run = merged(**older, *run, width_);
    table.changes_.insert(table.changes_.erase(table.changes_.begin(), older), run);
  };
  add(removed, std::vector<float>(removed.size() * width_), true);
  std::vector<std::uint64_t> ids(changed.size());
  std::vector<float> values(ids.size() * width_);
  Reader(changed).read(ids, values.data());
  add(ids, std::move(values), false);
  return table;
}

std::shared_ptr<const StoredTable::Run> StoredTable::merged(const Run& older, const Run& newer,
                                                            std::size_t width) {
  std::vector<std::uint64_t> ids;
  std::ranges::set_union(older.ids, newer.ids, std::back_inserter(ids));
  std::vector<float> values(ids.size() * width);
  std::vector<bool> removed(ids.size());
  for (const Run* run : {&older, &newer}) {
    for (std::size_t row = 0, to = 0; row < run->ids.size(); ++row) {
      while (ids[to] != run->ids[row]) ++to;
      run->rows.read(row, std::span(values).subspan(to * width, width));
      removed[to] = run->is_removed(row);
    }
  }
  return std::make_shared<const Run>(ids, std::move(values), std::move(removed));
}

const StoredTable::Run* StoredTable::part_for(std::uint64_t id) const {
  if (parts_.size() <= 1) return parts_.empty() ? nullptr : parts_[0].get();
  if (!part_of_slot_.empty()) return parts_[part_of_slot_[tables::slot_of(id)]].get();
  return std::partition_point(parts_.begin(), parts_.end() - 1,
                              [&](const auto& part) { return part->ids.span().back() < id; })
      ->get();
}

StoredTable::Place StoredTable::find(std::uint64_t id) const {
  for (const std::shared_ptr<const Run>& run : changes_) {
    if (const std::optional<std::size_t> row = run->row_of(id))
      return run->is_removed(*row) ? Place() : Place{run.get(), *row};
  }
  const Run* part = part_for(id);
  const std::optional<std::size_t> row = part == nullptr ? std::nullopt : part->row_of(id);
  return row ? Place{part, *row} : Place();
}

// A lookup misses the cache three times in a row, so a group of them takes each step together.
[[gnu::flatten]] void StoredTable::read(std::span<const std::uint64_t> ids, float* rows,
                                        IdFilter* missing) const {
  constexpr std::size_t kGroup = 32;
  std::array<const Run*, kGroup> parts{};
  std::array<Place, kGroup> places;
  for (; !ids.empty(); ids = ids.subspan(std::min(kGroup, ids.size()))) {
    const std::span group = ids.first(std::min(kGroup, ids.size()));
    for (std::size_t i = 0; i < group.size(); ++i) {
      parts[i] = part_for(group[i]);
      if (parts[i] != nullptr) __builtin_prefetch(parts[i]->bucket_of(group[i]));
    }
    for (std::size_t i = 0; i < group.size(); ++i) {
      const std::size_t* bucket = parts[i] == nullptr ? nullptr : parts[i]->bucket_of(group[i]);
      if (bucket == nullptr) continue;
      __builtin_prefetch(parts[i]->ids.data() + *bucket);
      __builtin_prefetch(parts[i]->ids.data() + *bucket + Run::kCounted - 1);
    }
    for (std::size_t i = 0; i < group.size(); ++i) {
      const auto [run, row] = places[i] = find(group[i]);
      if (run == nullptr) continue;
      __builtin_prefetch(run->rows.row(row));
      __builtin_prefetch(run->rows.row(row + 1) - 1);
    }
    for (std::size_t i = 0; i < group.size(); ++i, rows += width_) {
      const auto [run, row] = places[i];
      if (run != nullptr) {
        run->rows.read(row, {rows, width_});
        continue;
      }
      std::fill_n(rows, width_, 0);
      if (missing != nullptr) missing->add(group[i]);
    }
  }
}

std::size_t StoredTable::rows_at_once() const {
  constexpr std::size_t kFloats = std::size_t{1} << 20;
  return ceil_div(kFloats, width_ + 2);
}

void StoredTable::each_piece(
    const std::function<void(std::span<const std::uint64_t>, std::span<float>)>& visit) const {
  Reader reader(*this);
  std::vector<std::uint64_t> ids;
  std::vector<float> rows;
  for (std::size_t left = size_; left > 0; left -= ids.size()) {
    ids.resize(std::min(left, rows_at_once()));
    rows.resize(ids.size() * width_);
    reader.read(ids, rows.data());
    visit(ids, rows);
  }
}

StoredTable::Reader::Reader(const StoredTable& table)
    : table_(table), taken_(table.changes_.size() + table.parts_.size()) {
  for (const auto* runs : {&table.changes_, &table.parts_}) {
    for (const std::shared_ptr<const Run>& run : *runs) {
      heads_.emplace(run->ids[0], runs_.size());
      runs_.push_back(run.get());
    }
  }
}

void StoredTable::Reader::read(std::span<std::uint64_t> ids, float* rows) {
  const std::vector<std::size_t> before = taken_;
  for (std::size_t done = 0; done < ids.size();) {
    require(!heads_.empty(), "a table has the rows that are read from it");
    const std::size_t number = heads_.top().second;
    const Run& run = *runs_[number];
    std::size_t& taken = taken_[number];
    heads_.pop();
    const Head next = heads_.empty() ? Head(UINT64_MAX, SIZE_MAX) : heads_.top();
    for (; done < ids.size() && taken < run.ids.size() && Head(run.ids[taken], number) < next; ++taken) {
      if (std::exchange(last_, run.ids[taken]) == run.ids[taken] || run.is_removed(taken)) continue;
      if (rows != nullptr) run.rows.read(taken, {rows + done * table_.width_, table_.width_});
      ids[done++] = run.ids[taken];
    }
    if (taken < run.ids.size()) heads_.emplace(run.ids[taken], number);
  }
  for (std::size_t number = table_.changes_.size(); number < runs_.size(); ++number) {
    const Run& part = *runs_[number];
    const auto [first, end] = std::pair(before[number], taken_[number]);
    if (first == end) continue;
    checkpoint::page_out_behind(*table_.files_, part.ids.data(), part.ids.data() + first,
                                part.ids.data() + end);
    checkpoint::page_out_behind(*table_.files_, part.rows.data, part.rows.row(first), part.rows.row(end));
  }
}

}  // namespace lockstep::model_file
