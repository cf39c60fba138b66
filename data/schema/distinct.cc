#include "data/schema/distinct.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace lockstep::data::schema {
namespace {

constexpr std::uint64_t kMostKept = 8192;
constexpr std::size_t kFewestSlots = 16;

}  // namespace

void DistinctCounter::place(std::uint64_t hash) {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = home_of(hash);
  while (slots_[slot] != 0 && slots_[slot] != hash) slot = (slot + 1) & mask;
  size_ += slots_[slot] == 0 ? 1 : 0;
  slots_[slot] = hash;
}

void DistinctCounter::rebuild(std::size_t slots) {
  size_ = 0;
  for (const std::uint64_t hash : std::exchange(slots_, std::vector<std::uint64_t>(slots))) {
    if (hash != 0 && hash <= limit()) place(hash);
  }
}

void DistinctCounter::insert(std::uint64_t hash) {
  if (4 * size_ >= slots_.size() && size_ < kMostKept) rebuild(std::max(kFewestSlots, 2 * slots_.size()));
  place(hash);
  while (size_ > kMostKept) {
    ++halvings_;
    rebuild(slots_.size());
  }
}

void DistinctCounter::halve(unsigned times) {
  if (times <= halvings_) return;
  halvings_ = times;
  rebuild(slots_.size());
}

void DistinctCounter::look_above(std::uint64_t count) { halve(std::bit_width(count / (2 * kMostKept))); }

void DistinctCounter::merge(const DistinctCounter& other) {
  halve(other.halvings_);
  for (const std::uint64_t hash : other.slots_) {
    if (hash != 0) add(hash);
  }
}

}  // namespace lockstep::data::schema
