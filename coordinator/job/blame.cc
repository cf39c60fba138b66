#include "coordinator/job/blame.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

namespace lockstep {
namespace {

using message::Wait;

const char* name_of(Wait::For what) {
  constexpr const char* kNames[] = {"shards", "weights", "gradient", "gradient for the copy"};
  return kNames[static_cast<std::size_t>(what)];
}

}  // namespace

std::optional<Blame> blame_for_deadlock(std::span<const Wait> waits, std::span<const std::string> names) {
  const auto earliest = std::ranges::min_element(waits, message::is_earlier);
  if (earliest == waits.end() || earliest->what == Wait::For::kNothing) return std::nullopt;
  struct Edge {
    std::uint32_t waiter;
    std::uint32_t awaited;
  };
  std::vector<Edge> edges;
  for (std::uint32_t rank = 0; rank < waits.size(); ++rank) {
    if (is_earlier(*earliest, waits[rank])) continue;
    edges.push_back({rank, waits[rank].first});
    if (waits[rank].last != waits[rank].first) edges.push_back({rank, waits[rank].last});
  }
  // Of the two ends of one link, the silent one is the likelier.
  std::vector<std::size_t> scores(names.size());
  for (const Edge edge : edges) {
    scores[edge.waiter] += 2;
    scores[edge.awaited] += 3;
  }
  const auto culprit = static_cast<std::uint32_t>(std::ranges::max_element(scores) - scores.begin());
  const char* what = name_of(earliest->what);
  for (const Edge edge : edges) {
    if (edge.awaited == culprit && edge.waiter != culprit)
      return Blame{culprit, fmt::format("its {} did not reach {}", what, names[edge.waiter])};
  }
  return Blame{culprit, fmt::format("the {} that it waited for did not reach it", what)};
}

std::string awaited_from(std::uint32_t rank, std::span<const Wait> waits, std::uint64_t step) {
  Wait earliest;
  for (std::uint32_t waiter = 0; waiter < waits.size(); ++waiter) {
    const Wait& wait = waits[waiter];
    if (waiter != rank && (wait.first == rank || wait.last == rank) && wait.step >= step &&
        is_earlier(wait, earliest))
      earliest = wait;
  }
  return earliest.what == Wait::For::kNothing ? "" : fmt::format("its {}", name_of(earliest.what));
}

}  // namespace lockstep
