#include "store/tables/admission_counter.h"

#include <algorithm>

namespace lockstep::tables {

AdmissionCounter::AdmissionCounter(const TableOptions& settings)
    : min_count_(settings.min_count), lru_(settings.expire_after, settings.most_counted()) {}

void AdmissionCounter::begin_step(std::span<SeenId> seen_ids) const {
  std::vector<std::uint64_t> ids;
  for (const SeenId& id : seen_ids) {
    if (id.row == RowIndex::kAbsent) ids.push_back(id.id);
  }
  std::vector<std::uint32_t> numbers(ids.size());
  index_.find(ids, numbers.data());
  auto number = numbers.begin();
  for (SeenId& id : seen_ids) {
    if (id.row != RowIndex::kAbsent) continue;
    id.waiting = *number++;
    if (id.waiting != RowIndex::kAbsent) id.count += std::min(counts_[id.waiting], UINT32_MAX - id.count);
    id.refused = id.count < min_count_;
  }
}

void AdmissionCounter::end_step(std::span<const SeenId> seen_ids) {
  std::vector<std::uint64_t> admitted;
  std::vector<SeenId> rest;
  for (const SeenId& id : seen_ids) {
    if (id.refused) {
      rest.push_back({.key = id.key, .id = id.id, .count = id.count, .row = id.waiting});
    } else if (id.waiting != RowIndex::kAbsent) {
      admitted.push_back(id.id);
      lru_.forget(id.waiting);
    }
  }
  index_.erase(admitted);
  index_.erase(lru_.begin_step(index_, rest).span());
  number_new_rows(index_, rest);
  lru_.end_step(rest);
  counts_.resize(index_.numbers());
  for (const SeenId& id : rest) {
    if (!id.refused) counts_[id.row] = id.count;
  }
}

TableRows AdmissionCounter::list(const SlotSet& slots) const {
  const Array<std::uint16_t> chosen = slot_list(slots);
  std::size_t size = 0;
  for (const std::uint16_t slot : chosen) size += size_of(slot);
  TableRows waiting{.ids = Array<std::uint64_t>::allocate(size),
                    .counts = Array<std::uint32_t>::allocate(size),
                    .ages = Array<std::uint32_t>::allocate(size)};
  std::size_t next = 0;
  for (const std::uint16_t slot : chosen) {
    index_.visit(slot, [&](std::uint64_t id, std::uint32_t number) {
      waiting.ids[next] = id;
      waiting.counts[next] = counts_[number];
      waiting.ages[next++] = lru_.clock() - lru_.last_seen(number);
    });
  }
  return waiting;
}

void AdmissionCounter::take_up(const TableRows& waiting) {
  const std::vector<std::uint32_t> numbers = index_.add(waiting.ids.span());
  lru_.take_up(waiting.ids.span(), numbers, waiting.ages.span());
  counts_.resize(index_.numbers());
  for (std::size_t i = 0; i < numbers.size(); ++i)
    counts_[numbers[i]] = waiting.counts.empty() ? 1 : waiting.counts[i];
}

void AdmissionCounter::keep_only(const SlotSet& slots) {
  const std::vector<RowIndex::Move> moves = index_.keep_only(slots);
  lru_.keep_only(slots, moves, index_.numbers());
  for (const auto [from, to] : moves) counts_[to] = counts_[from];
  counts_.resize(index_.numbers());
}

}  // namespace lockstep::tables
