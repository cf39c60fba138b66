#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "data/sampling/permutation.h"
#include "data/schema.h"
#include "data/spec.h"

namespace lockstep::data::rows {

class Spill;

enum class Part : std::uint8_t { kTrain, kValid, kTest };

template <class T>
struct ByPart {
  std::array<T, 3> all{};

  T& operator[](Part part) { return all[static_cast<std::size_t>(part)]; }
  const T& operator[](Part part) const { return all[static_cast<std::size_t>(part)]; }
};

inline constexpr std::array kParts{Part::kTrain, Part::kValid, Part::kTest};

// Ranks rise with the times.
constexpr std::uint64_t time_rank(std::int64_t time) {
  return static_cast<std::uint64_t>(time) ^ (std::uint64_t{1} << 63U);
}

// Which part each row goes to. Rows are ranked; the last are for testing, and those before for validation, so
// adding data.valid to a job leaves its test rows as they were.
class Partition {
 public:
  // All `rows` are for training.
  explicit Partition(std::uint64_t rows = 0) : counts_{{rows, 0, 0}} {}
  // As the job asks, from the tail or at random. Each part that it asks for gets a row at least.
  Partition(const DataSpec& spec, std::uint64_t rows);
  // The same, or by whole groups, or by time.
  static Partition of(const DataSpec& spec, const Spill& rows);
  // Moves some training rows to validation, if the job wants a slice and the rows can spare a sound one.
  void take_slice(const DataSpec& spec, const Schema& schema, const Spill& rows);

  std::uint64_t count(Part part) const { return counts_[part]; }
  // `group` counts only in a split by groups, and `time` in one by time.
  Part part_of(std::uint64_t row, std::uint64_t group = 0, std::int64_t time = 0) const {
    if (!slice_.empty() && slice_[row]) return Part::kValid;
    const std::uint64_t rank = by_time_     ? time_rank(time)
                               : group_key_ ? group_rank(group, *group_key_)
                               : order_     ? (*order_)(row)
                                            : row;
    return rank >= first_test_ ? Part::kTest : rank >= first_valid_ ? Part::kValid : Part::kTrain;
  }

 private:
  static constexpr unsigned kGroupRankBits = 20;

  static Partition by_time(const DataSpec& spec, const Spill& rows);

  static std::uint64_t group_rank(std::uint64_t group, std::uint64_t key) {
    return scatter(group ^ key) >> (64 - kGroupRankBits);
  }

  ByPart<std::uint64_t> counts_;
  std::uint64_t first_valid_ = ~std::uint64_t{0};
  std::uint64_t first_test_ = ~std::uint64_t{0};
  std::optional<sampling::Permutation> order_;
  std::optional<std::uint64_t> group_key_;
  bool by_time_ = false;
  std::vector<bool> slice_;  // By row.
};

}  // namespace lockstep::data::rows
