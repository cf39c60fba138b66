#pragma once

#include <cstdint>
#include <set>
#include <span>

#include "data/rows/rows.h"
#include "data/schema.h"

// How the values of entries are scaled: those of libsvm, and the weights of bags' items. An entry that is
// absent is 0, and 0 stays 0.
namespace lockstep::data::statistics {

// Calls visit(id, value) for each entry of the training rows.
template <class Visit>
void for_training_entries(const rows::RowBlock& block, const Visit& visit) {
  const std::size_t lists = block.ends.size() / block.size;
  std::size_t entry = 0;
  for (std::size_t list = 0; list < block.ends.size(); entry = block.ends[list++]) {
    if (block.parts[list / lists] != rows::Part::kTrain) continue;
    for (; entry < block.ends[list]; ++entry) visit(block.items[entry], block.values[entry]);
  }
}

// Finds whether any values are large. In libsvm, it then fits a scaling to each index that has such values.
class EntryScaler {
 public:
  void add(std::uint64_t id, float value) {
    if (value > 1 || value < -1) add_large(id, value);
  }
  // Once every training entry has been added.
  void fit(const rows::Spill& rows, const rows::Partition& partition, const DataSpec& spec,
           Schema& schema) const;

 private:
  void add_large(std::uint64_t id, float value);

  float largest_ = 0;
  std::set<std::uint64_t> large_ids_;  // Incomplete once there are too many for a model to list.
};

void scale_entries(const Schema& schema, std::span<const std::uint64_t> ids, std::span<float> values);

}  // namespace lockstep::data::statistics
