#pragma once

#include <cstdint>
#include <tuple>
#include <vector>

namespace lockstep::data::schema {

// Counts distinct hashes in bounded memory: exactly up to 8,192, and then to about 1.5%, from those that
// fall below a limit (Wegman's adaptive sampling). The count does not depend on their order.
class DistinctCounter {
 public:
  void add(std::uint64_t hash) {
    if (hash <= limit() && (slots_.empty() || slots_[home_of(hash)] != (hash | 1U))) insert(hash | 1U);
  }
  // Greater hashes change nothing.
  std::uint64_t limit() const { return ~std::uint64_t{0} >> halvings_; }
  // Saves work where only a count above `count` matters. Such a count is as it would have been; a lower one
  // is rougher.
  void look_above(std::uint64_t count);
  void merge(const DistinctCounter& other);
  std::uint64_t count() const { return size_ << halvings_; }
  static auto fields(auto& self) { return std::tie(self.slots_, self.size_, self.halvings_); }

 private:
  std::size_t home_of(std::uint64_t hash) const { return (hash >> 1U) & (slots_.size() - 1); }
  void halve(unsigned times);
  [[gnu::noinline]] void insert(std::uint64_t hash);
  void place(std::uint64_t hash);
  void rebuild(std::size_t slots);

  std::vector<std::uint64_t> slots_;  // Open addressing; 0 is free.
  std::uint64_t size_ = 0;
  unsigned halvings_ = 0;
};

}  // namespace lockstep::data::schema
