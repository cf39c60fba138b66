#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ops/kernels/matrix.h"

namespace lockstep {

struct TableFeed {
  ConstMatrix rows;                      // The distinct rows that the lanes touch.
  const std::uint32_t* index = nullptr;  // For each id of each sample, which of them.
  float* gradients = nullptr;            // Receives a row for each element of `index`.
};

// The ids of a table that reads a column of bags. Each of its columns of each sample is a bag.
struct BagFeed {
  std::size_t items = 0;
  const std::uint32_t* offsets = nullptr;  // Into the table's index.
  const float* weights = nullptr;
};

// A run of lanes, in the device's memory. Its samples come first, and padding fills the remaining places.
struct Feed {
  std::size_t samples = 0;
  ConstMatrix numbers;  // With a row for every place.
  std::size_t entries = 0;
  const std::uint32_t* entry_offsets = nullptr;
  const float* entry_values = nullptr;
  std::vector<TableFeed> tables;
  std::vector<BagFeed> bags;  // By table.

  // For training only.
  std::uint64_t step = 0;
  std::size_t first_place = 0;  // In the global batch.
  const float* labels = nullptr;
  float gradient_scale = 1;
  float* losses = nullptr;                // Receives each sample's.
  const float* sample_weights = nullptr;  // Null if all are 1.
};

}  // namespace lockstep
