#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "data/files/file.h"
#include "data/rows/split.h"

namespace lockstep::data::rows {

inline constexpr std::int64_t kNoTime = INT64_MIN;

// Rows that are parsed, but not yet scaled or split, which takes all of them.
struct RowBlock {
  std::size_t size = 0;
  std::vector<std::uint64_t> labels;  // [size, tasks] LabelKeys, or none.
  std::vector<double> numbers;        // [size, number columns]; NaN where missing.
  std::vector<std::uint64_t> ids;     // [size, categories]

  std::vector<float> vectors;  // [size, the vectors' elements]

  // A row's lists are its bags, or its libsvm entries.
  std::vector<std::uint32_t> ends;  // [size, lists]: where each ends in the next two.
  std::vector<std::uint64_t> items;
  std::vector<float> values;

  // [size] each, or none.
  std::vector<float> weights;
  std::vector<std::uint64_t> groups;
  std::vector<std::uint64_t> split_groups;
  std::vector<std::int64_t> times;  // In microseconds since 1970, or kNoTime.

  std::string texts;  // See data/rows/text_index.h.

  std::vector<Part> parts;  // [size]; set by Spill::visit().

  static auto fields(auto& self) { return std::tuple_cat(std::tie(self.size), arrays(self)); }
  static auto arrays(auto& self) {
    return std::tie(self.labels, self.numbers, self.ids, self.ends, self.items, self.values, self.weights,
                    self.groups, self.split_groups, self.texts, self.vectors, self.times);
  }
};

// Row blocks that wait in temporary files, so that memory does not grow with the data.
class Spill {
 public:
  struct Entry {
    std::shared_ptr<const files::File> file;  // It goes with its last block.
    std::uint64_t offset = 0;
    std::size_t rows = 0;
    std::vector<std::size_t> lengths;  // Of its arrays.
    std::uint64_t first_row = 0;
  };

  using Visitor = std::function<void(std::span<const RowBlock>)>;

  explicit Spill(std::string folder) : folder_(std::move(folder)) {}

  // Any thread may store a block. It is among the rows once its entry is appended.
  Entry store(const RowBlock& block);
  void append(Entry entry);
  void append(const RowBlock& block) { append(store(block)); }
  void clear();
  std::uint64_t rows() const { return rows_; }
  // Summed over the threads.
  double writing_seconds() const { return writing_seconds_; }
  // Passes all blocks to `visitor` in order, a few at a time.
  void visit(const Partition& partition, const Visitor& visitor) const;
  // The same for the last time. The room of those that have been passed is given back.
  void drain(const Partition& partition, const Visitor& visitor);

 private:
  // Returns the number of the next entry.
  std::size_t load(std::size_t first, const Partition& partition, std::vector<RowBlock>& blocks) const;

  std::string folder_;
  std::vector<Entry> entries_;
  std::mutex storing_;
  std::shared_ptr<const files::File> file_;
  std::uint64_t file_bytes_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t rows_ = 0;
  std::atomic<double> writing_seconds_ = 0;
};

// How many blocks are in memory at once. No result depends on it.
std::size_t blocks_at_once();
// How many files share those.
std::size_t files_at_once();

}  // namespace lockstep::data::rows
