#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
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

// One lane's share of a column of sequences. Their positions lie end to end, with no padding.
struct SequenceFeed {
  std::size_t first_position = 0;          // How many the feed's earlier lanes have.
  std::size_t first_place = 0;             // Where its positions would begin if every sequence were full.
  std::span<const std::uint32_t> starts;   // On the host: one for each row of the lane, and then the end.
  const std::uint32_t* offsets = nullptr;  // The same on the device.
  const std::uint32_t* whole = nullptr;    // The first and the last of them.
  // For each position: its sample's row in the lane, and its index in its sequence.
  const std::uint32_t* rows = nullptr;
  const float* indices = nullptr;
};

// The items that one lane's next items are told apart from.
struct CandidateFeed {
  std::size_t first = 0;  // How many the feed's earlier lanes have.
  std::size_t count = 0;
  const float* corrections = nullptr;  // What is added to each one's score; null for nothing.
};

// What only a model that runs a lane at a time needs.
struct LaneFeed {
  std::vector<SequenceFeed> sequences;
  CandidateFeed candidates;
  // By table and list: the ids of its other lists that lie before this lane's share of that one.
  std::vector<std::vector<std::size_t>> ids_skipped;
};

// A run of lanes, in the device's memory. Its samples come first, and padding fills the remaining places.
struct Feed {
  std::size_t samples = 0;
  ConstMatrix numbers;  // With a row for every place.
  std::size_t entries = 0;
  const std::uint32_t* entry_offsets = nullptr;
  const float* entry_values = nullptr;
  std::vector<TableFeed> tables;
  std::vector<std::vector<BagFeed>> bags;  // By table and list.
  std::vector<LaneFeed> lanes;

  // For a model that continues a text: how many positions came before the sample's, and their keys and
  // values.
  std::size_t first_position = 0;
  float* cache = nullptr;

  // For training only.
  std::uint64_t step = 0;
  std::size_t first_place = 0;  // In the global batch.
  const float* labels = nullptr;
  float gradient_scale = 1;
  float* losses = nullptr;                // Receives each sample's.
  const float* sample_weights = nullptr;  // Null if all are 1.
  // With several tasks, the labels are [tasks, samples], and so are these. A missing label has the weight 0.
  const float* task_weights = nullptr;
};

}  // namespace lockstep
