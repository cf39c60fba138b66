#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace lockstep {

// One column of bags. Items keep the order of their cell, and may repeat; a bag may be empty.
struct Bags {
  Array<std::uint32_t> offsets;  // [size + 1]: sample r has items [offsets[r], offsets[r + 1]).
  Array<std::uint64_t> ids;
  Array<float> weights;  // Of every item; 1 where the file gives none.
};

// Samples, ready for a model, in host memory.
struct Batch {
  std::size_t size = 0;
  Array<float> numbers;          // [size, number features], scaled, with no missing value.
  Array<std::uint64_t> ids;      // [size, categories]; for libsvm, every entry's index.
  Array<std::uint32_t> offsets;  // For libsvm, [size + 1]: sample r has entries [offsets[r], offsets[r + 1]).
  Array<float> values;           // For libsvm, every entry's value.
  // [size, tasks]: the class's number, or the value less LearningTask::origin(); a NaN where one of several
  // is missing. For text, [size, context]: the byte or token after each of `numbers`, or kNoLabel if it is
  // not to be learnt or lies past the end.
  Array<float> labels;
  std::vector<Bags> bags;       // One for each of Schema::bags.
  Array<float> weights;         // [size], finite and not negative. Empty if the samples have none.
  Array<std::uint64_t> groups;  // [size]: a hash of each sample's group. Empty if they have none.

  // Of an event log. Neither has weights.
  Bags next_items;  // The item after the sample's last, or in training by windows, after each of them.
  Bags seen;        // Every item of the user so far. Training does not read them.
};

// The items of an event log's training files.
struct Catalogue {
  Array<std::uint64_t> ids;     // Ascending.
  Array<std::uint64_t> counts;  // How often training has each as the next item.
  std::uint64_t total = 0;      // Of the counts.
};

inline constexpr float kNoLabel = -1;

// Samples that can be read in any order, from any thread.
class Samples {
 public:
  virtual ~Samples() = default;

  virtual std::uint64_t size() const = 0;
  virtual Batch read(std::span<const std::uint64_t> numbers) const = 0;
  // The same, but any `turn` but 0 shifts a text's windows a little, and its end runs on to its start.
  virtual Batch read_for_training(std::span<const std::uint64_t> numbers, std::uint64_t /*turn*/) const {
    return read(numbers);
  }
  virtual Catalogue catalogue() const { return {}; }
  // What another process gives open_samples() to see the same samples.
  virtual std::string locator() const = 0;
};

// Samples [first, first + count), or as many of them as there are.
Batch read_run(const Samples& samples, std::uint64_t first, std::uint64_t count);

std::shared_ptr<const Samples> open_samples(const std::string& locator);

}  // namespace lockstep
