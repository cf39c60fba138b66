#include "worker/scoring/row_set.h"

#include <algorithm>

namespace lockstep {

RowSet::RowSet(std::span<const TableRows> parts, std::size_t width) : width_(width) {
  if (parts.size() == 1 && std::ranges::is_sorted(parts[0].ids)) {
    std::tie(ids_, rows_) = std::tie(parts[0].ids, parts[0].values);
    return;
  }
  std::vector<std::pair<std::uint64_t, const float*>> all;
  for (const TableRows& part : parts) {
    for (std::size_t i = 0; i < part.ids.size(); ++i) all.emplace_back(part.ids[i], &part.values[i * width]);
  }
  std::ranges::sort(all);
  ids_ = Array<std::uint64_t>::allocate(all.size());
  rows_ = Array<float>::allocate(all.size() * width);
  for (std::size_t i = 0; i < all.size(); ++i) {
    ids_[i] = all[i].first;
    std::copy_n(all[i].second, width, &rows_[i * width]);
  }
}

std::optional<std::size_t> RowSet::place_of(std::uint64_t id) const {
  const std::uint64_t* found = std::ranges::lower_bound(ids_, id);
  if (found == ids_.end() || *found != id) return std::nullopt;
  return found - ids_.begin();
}

const float* RowSet::find(std::uint64_t id) const {
  const std::optional<std::size_t> place = place_of(id);
  return place ? rows().row(*place) : nullptr;
}

RowSet RowSet::filtered(const std::function<bool(std::uint64_t)>& keeps) const {
  std::vector<std::size_t> places;
  for (std::size_t place = 0; place < size(); ++place) {
    if (keeps(ids_[place])) places.push_back(place);
  }
  RowSet some = *this;
  if (places.size() == size()) return some;
  some.ids_ = Array<std::uint64_t>::allocate(places.size());
  some.rows_ = Array<float>::allocate(places.size() * width_);
  for (std::size_t at = 0; at < places.size(); ++at) {
    some.ids_[at] = ids_[places[at]];
    std::copy_n(rows().row(places[at]), width_, &some.rows_[at * width_]);
  }
  return some;
}

}  // namespace lockstep
