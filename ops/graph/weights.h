#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "ops/kernels/layer_kernels.h"

namespace lockstep {

// Dense parameters lie in one flat vector, which is cut into blocks of this many floats for owners and norms.
inline constexpr std::size_t kDenseBlock = 256;

struct Parameter {
  std::string name;
  std::vector<std::size_t> shape;
  float init_scale = 0;      // It starts uniform within this of zero,
  std::vector<float> start;  // or at these values, if there are any.
  std::size_t offset = 0;    // In the flat vector. Gaps hold zeros.
  std::size_t size = 0;
};

// The ids of a batch that a table is read with: these columns, or with none, the entries. The categories are
// numbered first, then the bags, and then the number features, whose id is that of their bucket.
using IdSource = std::vector<std::uint32_t>;

struct TableSpec {
  std::string name;
  std::size_t width = 0;
  float init_scale = 0;
  std::size_t source = 0;  // Tables that share one have their ids grouped once.
};

// All that a graph learns.
struct WeightLayout {
  std::vector<Parameter> parameters;
  std::size_t dense_size = 0;  // A multiple of kDenseBlock.
  std::vector<TableSpec> tables;
  std::vector<IdSource> sources;
};

}  // namespace lockstep
