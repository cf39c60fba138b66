#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "ops/kernels/layer_kernels.h"

namespace lockstep {

// Dense parameters lie in one flat vector, which is cut into blocks of this many floats for owners and norms.
inline constexpr std::size_t kDenseBlock = 256;

// The optimizer group of a weight that is in none.
inline constexpr std::size_t kNoGroup = SIZE_MAX;

struct Parameter {
  std::string name;
  std::vector<std::size_t> shape;
  float init_scale = 0;      // It starts uniform within this of zero,
  std::vector<float> start;  // or at these values, if there are any.
  std::size_t offset = 0;    // In the flat vector. Gaps hold zeros.
  std::size_t size = 0;
  // It is not learnt, but follows a statistic of the batches. Its gradient is how far it is above that.
  bool is_running_average = false;
  bool is_frozen = false;
  std::size_t group = kNoGroup;
  bool decays = true;  // If not, it is spared its optimizer's weight decay.

  std::size_t padded_size() const { return round_up(size, kDenseBlock); }
};

// The ids of a batch that one layer reads: these columns, or with none, the entries. The categories are
// numbered first, then the bags, and then the number features, whose id is that of their bucket.
using IdList = std::vector<std::uint32_t>;

// These stand for a column, by themselves in a list: the next items of an event log, and each lane's
// candidates for them.
inline constexpr std::uint32_t kNextItems = UINT32_MAX;
inline constexpr std::uint32_t kCandidates = UINT32_MAX - 1;

// All the ids that a table is read with. They lie lane by lane, and within a lane, list by list.
using IdSource = std::vector<IdList>;

struct TableSpec {
  std::string name;
  std::size_t width = 0;
  float init_scale = 0;
  std::size_t source = 0;  // Tables that share one have their ids grouped once.
  bool is_frozen = false;
  std::size_t group = kNoGroup;
};

// All that a graph learns.
struct WeightLayout {
  std::vector<Parameter> parameters;
  std::size_t dense_size = 0;  // A multiple of kDenseBlock.
  std::vector<TableSpec> tables;
  std::vector<IdSource> sources;

  std::size_t parameter_at(std::size_t offset) const {
    return static_cast<std::size_t>(std::ranges::lower_bound(parameters, offset, {}, &Parameter::offset) -
                                    parameters.begin());
  }

  // The columns of the data that a table reads, each once.
  IdList columns_of(std::size_t table) const {
    IdList columns;
    for (const IdList& list : sources[tables[table].source]) {
      for (const std::uint32_t column : list) {
        if (column < kCandidates && std::ranges::find(columns, column) == columns.end())
          columns.push_back(column);
      }
    }
    return columns;
  }
};

}  // namespace lockstep
