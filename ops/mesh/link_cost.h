#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

// What collectives cost one device. docs/reference/mesh.md states the rules.
namespace lockstep::cost {

// Each axis that a collective names is charged all of it.
struct Traffic {
  std::uint64_t bytes = 0;
  std::uint64_t hops = 0;
};

// The sizes of the axes that a collective names. If their product is 1, it costs nothing.
using Axes = std::span<const std::size_t>;
// A source and a target, as ranks that are row-major over those axes.
using Pairs = std::span<const std::pair<std::size_t, std::size_t>>;

// `bytes` are those of one device's operand.
Traffic all_gather(std::uint64_t bytes, Axes axes);
Traffic reduce_scatter(std::uint64_t bytes, Axes axes);
Traffic all_sum(std::uint64_t bytes, Axes axes);
Traffic all_to_all(std::uint64_t bytes, Axes axes);
Traffic permute(std::uint64_t bytes, Axes axes, Pairs pairs);
// A minimum or a maximum is charged for one element, whatever the shape.
inline Traffic all_extreme(std::uint64_t element_bytes, Axes axes) { return all_gather(element_bytes, axes); }

}  // namespace lockstep::cost
