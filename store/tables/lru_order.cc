#include "store/tables/lru_order.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "devices/thread_pool.h"

namespace lockstep::tables {
namespace {

// Those that have a row come first, and then those seen most.
void refuse_all_but(std::size_t room, std::span<SeenId> seen_ids, std::vector<std::uint64_t>& leaving) {
  std::vector<SeenId*> rivals;
  for (SeenId& id : seen_ids) {
    if (!id.refused) rivals.push_back(&id);
  }
  std::ranges::nth_element(rivals, rivals.begin() + static_cast<std::ptrdiff_t>(room), {},
                           [](const SeenId* rival) {
                             return std::tuple(rival->row == RowIndex::kAbsent, ~rival->count, rival->key);
                           });
  for (SeenId* loser : std::span(rivals).subspan(room)) {
    loser->refused = true;
    if (std::exchange(loser->row, RowIndex::kAbsent) != RowIndex::kAbsent) leaving.push_back(loser->id);
  }
}

}  // namespace

std::vector<SeenId> ids_seen_in(std::span<const TableRows> gradient, const RowIndex* index) {
  std::vector<std::size_t> starts(kSlots + 1);
  for (const TableRows& part : gradient) {
    for (const std::uint64_t id : part.ids) ++starts[slot_of(id) + 1];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<SeenId> seen_ids(starts.back());
  std::uint32_t place = 0;
  for (const TableRows& part : gradient) {
    const auto rows = Array<std::uint32_t>::filled(part.ids.size(), RowIndex::kAbsent);
    if (index != nullptr) index->find(part.ids.span(), rows.data());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const std::uint64_t key = scatter(part.ids[i]);
      seen_ids[starts[slot_of_scattered(key)]++] = {
          key, part.ids[i], part.counts.empty() ? 1 : part.counts[i], place++, rows[i]};
    }
  }
  // Each start has become its slot's end.
  std::size_t begin = 0;
  for (const std::size_t end : starts) {
    std::ranges::sort(std::span(seen_ids).subspan(begin, end - begin), {}, &SeenId::key);
    begin = end;
  }
  if (std::ranges::adjacent_find(seen_ids, {}, &SeenId::key) != seen_ids.end())
    throw failure("a table was given one id twice");
  return seen_ids;
}

NewRows number_new_rows(RowIndex& index, std::span<SeenId> seen_ids) {
  const auto is_new = [](const SeenId& each) { return each.row == RowIndex::kAbsent && !each.refused; };
  std::vector<std::uint64_t> ids;
  for (const SeenId& id : seen_ids) {
    if (is_new(id)) ids.push_back(id.id);
  }
  NewRows new_rows{Array<std::uint64_t>::copy_of(ids), index.add(ids)};
  auto row = new_rows.rows.begin();
  for (SeenId& id : seen_ids) {
    if (is_new(id)) id.row = *row++;
  }
  return new_rows;
}

LruOrder::LruOrder(std::uint64_t expire_after, std::uint64_t most)
    : life_(life_of(expire_after)), most_(limit_of(most)) {}

void LruOrder::append(std::uint32_t row, std::uint64_t id, std::uint32_t seen) {
  if (row >= nodes_.size()) nodes_.resize(std::size_t{row} + 1);
  nodes_[row] = {id, seen, ends_[slot_of(id)].newest, kNone};
  point_neighbours(nodes_[row], row, row);
}

void LruOrder::unlink(std::uint32_t row) {
  const Node& node = nodes_[row];
  point_neighbours(node, node.newer, node.older);
}

void LruOrder::point_neighbours(const Node& node, std::uint32_t newer, std::uint32_t older) {
  Ends& ends = ends_[slot_of(node.id)];
  if (node.older == kNone) {
    ends.oldest = newer;
  } else {
    nodes_[node.older].newer = newer;
  }
  if (node.newer == kNone) {
    ends.newest = older;
  } else {
    nodes_[node.newer].older = older;
  }
}

void LruOrder::take_up(std::span<const std::uint64_t> ids, std::span<const std::uint32_t> rows,
                       std::span<const std::uint32_t> ages) {
  for (std::size_t i = 0; i < ids.size(); ++i) {
    append(rows[i], ids[i], clock_ - (ages.empty() ? 0 : std::min(ages[i], kLongestLife)));
    unsorted_.set(slot_of(ids[i]));
  }
}

void LruOrder::sort_slot(std::size_t slot) {
  std::vector<std::tuple<std::uint32_t, std::uint64_t, std::uint32_t>> order;
  for (std::uint32_t row = std::exchange(ends_[slot], {}).oldest; row != kNone; row = nodes_[row].newer)
    order.emplace_back(~(clock_ - nodes_[row].seen), scatter(nodes_[row].id), row);
  std::ranges::sort(order);
  for (const auto& [youth, key, row] : order) append(row, nodes_[row].id, nodes_[row].seen);
}

void LruOrder::keep_only(const SlotSet& slots, std::span<const RowIndex::Move> moves, std::size_t size) {
  for (const std::uint16_t slot : slot_list(~slots)) ends_[slot] = {};
  for (const auto [from, to] : moves) {
    nodes_[to] = nodes_[from];
    point_neighbours(nodes_[to], to, to);
  }
  nodes_.resize(size);
}

Array<std::uint64_t> LruOrder::begin_step(const RowIndex& index, std::span<SeenId> seen_ids) {
  const Array<std::uint16_t> unsorted = slot_list(std::exchange(unsorted_, {}));
  parallel_for(unsorted.size(), [&](std::size_t i) { sort_slot(unsorted[i]); });
  ++clock_;
  for (const SeenId& id : seen_ids) {
    if (id.row != kNone) __builtin_prefetch(&nodes_[id.row]);
  }
  std::vector<std::uint64_t> leaving;
  for (std::size_t slot = 0; slot < kSlots; ++slot) {
    std::size_t here = 0;
    while (here < seen_ids.size() && slot_of_scattered(seen_ids[here].key) == slot) ++here;
    make_room(slot, index.size_of(slot), seen_ids.first(here), leaving);
    seen_ids = seen_ids.subspan(here);
  }
  return Array<std::uint64_t>::copy_of(leaving);
}

void LruOrder::make_room(std::size_t slot, std::size_t rows, std::span<SeenId> seen_ids,
                         std::vector<std::uint64_t>& leaving) {
  const std::size_t quota = most_ / kSlots + (slot < most_ % kSlots ? 1 : 0);
  std::size_t idle = rows;
  std::size_t wanted = 0;
  for (const SeenId& id : seen_ids) {
    wanted += id.refused ? 0 : 1;
    if (id.row == kNone) continue;
    unlink(id.row);
    --idle;
  }
  if (wanted > quota) refuse_all_but(quota, seen_ids, leaving);
  for (const std::size_t room = quota - std::min(quota, wanted); idle > 0; --idle) {
    const std::uint32_t oldest = ends_[slot].oldest;
    if (idle <= room && clock_ - nodes_[oldest].seen < life_) break;
    leaving.push_back(std::uint64_t{nodes_[oldest].id});
    unlink(oldest);
  }
}

void LruOrder::end_step(std::span<const SeenId> seen_ids) {
  for (const SeenId& id : seen_ids) {
    if (!id.refused) append(id.row, id.id, clock_);
  }
}

}  // namespace lockstep::tables
