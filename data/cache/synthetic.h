#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "data/rows/rows.h"
#include "data/schema/columns.h"

namespace lockstep::data::cache {

// The label "click" (0 or 1), the numbers n1 to n13 and the categories c1 to c26.
std::vector<schema::Column> synthetic_click_columns();

// A sample depends only on the seed and its own number.
void make_synthetic_clicks(std::uint64_t samples, std::uint64_t seed, std::span<const schema::Column> columns,
                           rows::Spill& spill);

// Hands over a text a piece at a time. Most bytes are one of a few that the byte before them favours.
void make_synthetic_bytes(std::uint64_t bytes, std::uint64_t seed,
                          const std::function<void(std::string_view)>& take);

// Sequences of noisy vectors. One in four of a sequence's vectors also holds the pattern of its class.
class SequenceModel {
 public:
  static constexpr std::size_t kClasses = 10;

  SequenceModel(std::uint64_t seed, std::size_t context, std::size_t width);

  std::size_t class_of(std::uint64_t sample) const;
  void make(std::uint64_t sample, std::span<float> numbers) const;

 private:
  std::uint64_t key_;
  std::size_t context_;
  std::size_t width_;
  std::vector<float> patterns_;  // [kClasses, width]
};

}  // namespace lockstep::data::cache
