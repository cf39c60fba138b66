#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

namespace lockstep::tables {

// The row numbers of ids that count up from 0, as PyTorch's and libsvm's do, in a plain array. It stays in
// the cache where a hash table does not. It repeats what a RowIndex holds, and only where ids lie close.
class DirectRows {
 public:
  static constexpr std::uint32_t kAbsent = std::numeric_limits<std::uint32_t>::max();

  // It answers for every id below its size.
  std::span<const std::uint32_t> rows() const { return rows_; }

  void add(std::uint64_t id, std::uint32_t row) {
    if (id >= kMostIds) return;
    ++count_;
    end_ = std::max<std::size_t>(end_, id + 1);
    if (id < rows_.size()) rows_[id] = row;
  }

  void erase(std::uint64_t id) {
    count_ -= id < kMostIds ? 1 : 0;
    if (id < rows_.size()) rows_[id] = kAbsent;
  }

  // Takes on more ids, in proportion to how many were just added. find(ids, rows) looks up some at once.
  template <class Find>
  void extend(std::size_t added, std::size_t at_once, const Find& find) {
    if (end_ > kMostPlacesPerId * count_) return;
    const std::size_t wanted = std::min(end_, rows_.size() + kMostPlacesPerId * added);
    for (std::size_t first = rows_.size(); first < wanted; first = rows_.size()) {
      std::vector<std::uint64_t> ids(std::min(at_once, wanted - first));
      std::iota(ids.begin(), ids.end(), first);
      rows_.resize(first + ids.size());
      find(ids, &rows_[first]);
    }
  }

 private:
  static constexpr std::uint64_t kMostIds = std::uint64_t{1} << 24;
  static constexpr std::size_t kMostPlacesPerId = 4;

  std::vector<std::uint32_t> rows_;
  std::size_t count_ = 0;  // Of the ids below kMostIds,
  std::size_t end_ = 0;    // all of which are below this.
};

}  // namespace lockstep::tables
