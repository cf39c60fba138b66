#include "store/model_file/stored_table.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "store/checkpoint/safetensors.h"
#include "store/tables/placement.h"

namespace lockstep::model_file {

StoredTable::StoredTable(storage::Files& files, std::size_t width, std::vector<Part> parts, Cut cut,
                         const std::function<Error(std::size_t)>& unsorted)
    : files_(&files), width_(width), part_of_slot_(cut == Cut::kBySlot ? tables::kSlots : 0) {
  constexpr std::size_t kIdsAtOnce = std::size_t{1} << 18;
  for (std::size_t number = 0; number < parts.size(); ++number) {
    const Array<std::uint64_t>& ids = parts[number].ids;
    if (ids.empty()) continue;
    if (cut == Cut::kById && size_ > 0 && ids[0] <= parts_.back().ids.span().back()) throw unsorted(number);
    for (std::size_t first = 0; first < ids.size(); first += kIdsAtOnce) {
      const std::size_t end = std::min(ids.size(), first + kIdsAtOnce);
      for (std::size_t i = first; i < end; ++i) {
        if (i > 0 && ids[i] <= ids[i - 1]) throw unsorted(number);
        if (cut == Cut::kBySlot)
          part_of_slot_[tables::slot_of(ids[i])] = static_cast<std::uint16_t>(parts_.size());
      }
      checkpoint::page_out_behind(files, ids.data(), ids.data() + first, ids.data() + end);
    }
    size_ += ids.size();
    parts_.push_back(std::move(parts[number]));
  }
}

const float* StoredTable::find(std::uint64_t id) const {
  if (parts_.empty()) return nullptr;
  const Part& part =
      part_of_slot_.empty()
          ? *std::partition_point(parts_.begin(), parts_.end() - 1,
                                  [&](const Part& each) { return each.ids.span().back() < id; })
          : parts_[part_of_slot_[tables::slot_of(id)]];
  const std::uint64_t* found = std::lower_bound(part.ids.begin(), part.ids.end(), id);
  return found != part.ids.end() && *found == id ? part.rows.row(found - part.ids.begin()) : nullptr;
}

std::size_t StoredTable::rows_at_once() const {
  constexpr std::size_t kFloats = std::size_t{1} << 20;
  return ceil_div(kFloats, width_ + 2);
}

void StoredTable::page_out(const Part& part, std::size_t first, std::size_t end) const {
  checkpoint::page_out_behind(*files_, part.ids.data(), part.ids.data() + first, part.ids.data() + end);
  checkpoint::page_out_behind(*files_, part.rows.data, part.rows.row(first), part.rows.row(end));
}

StoredTable::Reader::Reader(const StoredTable& table) : table_(table), taken_(table.parts_.size()) {
  for (std::size_t part = 0; part < taken_.size(); ++part) heads_.emplace(table.parts_[part].ids[0], part);
}

void StoredTable::Reader::read(std::span<std::uint64_t> ids, float* rows) {
  const std::vector<std::size_t> before = taken_;
  for (auto id = ids.begin(); id != ids.end();) {
    require(!heads_.empty(), "a table has the rows that are read from it");
    const std::size_t number = heads_.top().second;
    const Part& part = table_.parts_[number];
    std::size_t& taken = taken_[number];
    heads_.pop();
    const std::uint64_t last = heads_.empty() ? UINT64_MAX : heads_.top().first;
    for (; id != ids.end() && taken < part.ids.size() && part.ids[taken] <= last; ++taken) {
      *id++ = part.ids[taken];
      if (rows != nullptr) rows = std::copy_n(part.rows.row(taken), table_.width_, rows);
    }
    if (taken < part.ids.size()) heads_.emplace(part.ids[taken], number);
  }
  for (std::size_t part = 0; part < taken_.size(); ++part) {
    if (taken_[part] > before[part]) table_.page_out(table_.parts_[part], before[part], taken_[part]);
  }
}

}  // namespace lockstep::model_file
