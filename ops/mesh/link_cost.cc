#include "ops/mesh/link_cost.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <vector>

namespace lockstep::cost {
namespace {

std::size_t ranks_of(Axes axes) {
  return std::accumulate(axes.begin(), axes.end(), std::size_t{1}, std::multiplies());
}

}  // namespace

Traffic all_gather(std::uint64_t bytes, Axes axes) {
  if (ranks_of(axes) == 1) return {};
  std::vector<std::size_t> sizes(axes.begin(), axes.end());
  std::ranges::sort(sizes, std::greater());
  Traffic link{.hops = sizes.size() * sizes.front()};
  std::uint64_t share = bytes / sizes.size();
  for (const std::size_t size : sizes) {
    link.bytes += share * (size - 1);
    share *= size;
  }
  return link;
}

Traffic reduce_scatter(std::uint64_t bytes, Axes axes) { return all_gather(bytes / ranks_of(axes), axes); }

Traffic all_sum(std::uint64_t bytes, Axes axes) {
  const Traffic half = reduce_scatter(bytes, axes);
  return {2 * half.bytes, 2 * half.hops};
}

Traffic all_to_all(std::uint64_t bytes, Axes axes) {
  if (ranks_of(axes) == 1) return {};
  // Half of all bytes cross the narrowest cut, which has twice the links where an axis wraps round.
  const std::size_t smallest = std::ranges::min(axes);
  std::uint64_t links = smallest > 2 ? 2 : 1;
  for (std::size_t axis = 1; axis < axes.size(); ++axis) links *= smallest;
  return {bytes * ranks_of(axes) / 2 / links, std::accumulate(axes.begin(), axes.end(), std::size_t{0}) / 2};
}

Traffic permute(std::uint64_t bytes, Axes axes, Pairs pairs) {
  Traffic link;
  std::map<std::pair<std::size_t, std::size_t>, std::uint64_t> loads;  // By a link's ends, the lower first.
  for (const auto& [source, target] : pairs) {
    std::uint64_t hops = 0;
    std::size_t stride = ranks_of(axes);
    for (const std::size_t size : axes) {
      stride /= size;
      const std::size_t goal = target / stride % size;
      std::size_t at = source / stride % size;
      const std::size_t line = source - at * stride;
      const std::size_t step = 2 * ((goal + size - at) % size) <= size ? 1 : size - 1;
      for (; at != goal; ++hops) {
        const std::size_t from = std::exchange(at, (at + step) % size);
        const std::uint64_t load = ++loads[std::minmax(line + from * stride, line + at * stride)];
        link.bytes = std::max(link.bytes, bytes * load);
      }
    }
    link.hops = std::max(link.hops, hops);
  }
  return link;
}

}  // namespace lockstep::cost
