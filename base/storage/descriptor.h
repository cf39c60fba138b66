#pragma once

#include <unistd.h>

#include <utility>

namespace lockstep::storage {

// Owns a file descriptor; negative means none.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (is_open()) ::close(number_);
  }

  int get() const { return number_; }
  // Leaves it open, for another owner.
  void release() { number_ = -1; }
  bool is_open() const { return number_ >= 0; }

 private:
  int number_;
};

}  // namespace lockstep::storage
