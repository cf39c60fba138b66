#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace lockstep {

// A shared view of memory that keeps its owner alive. Copying and slicing copy no data.
// The memory is the host's unless a Device handed it out.
class Bytes {
 public:
  Bytes() = default;
  Bytes(std::shared_ptr<const void> owner, void* data, std::size_t size)
      : owner_(std::move(owner)), data_(static_cast<std::byte*>(data)), size_(size) {}

  // Uninitialised host memory, aligned to 64 bytes, from a cache of freed blocks.
  static Bytes allocate(std::size_t size);
  static Bytes copy_of(const void* data, std::size_t size);
  // Gives the cache's freed blocks back to the system.
  static void release_idle();

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_), size_}; }

  Bytes slice(std::size_t offset, std::size_t size) const {
    require(offset <= size_ && size <= size_ - offset, "a slice lies within its buffer");
    return {owner_, data_ + offset, size};
  }

 private:
  std::shared_ptr<const void> owner_;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

// Bytes that hold elements of one plain type.
template <class T>
class Array {
 public:
  Array() = default;
  explicit Array(Bytes bytes) : bytes_(std::move(bytes)) {
    require(bytes_.size() % sizeof(T) == 0, "a buffer holds whole elements");
  }

  static Array allocate(std::size_t count) { return Array(Bytes::allocate(count * sizeof(T))); }
  static Array copy_of(std::span<const T> values) {
    return Array(Bytes::copy_of(std::as_bytes(values).data(), values.size_bytes()));
  }
  static Array filled(std::size_t count, T value) {
    Array array = allocate(count);
    std::fill(array.begin(), array.end(), value);
    return array;
  }

  const Bytes& bytes() const { return bytes_; }
  T* data() const { return reinterpret_cast<T*>(bytes_.data()); }
  std::size_t size() const { return bytes_.size() / sizeof(T); }
  bool empty() const { return bytes_.empty(); }
  T& operator[](std::size_t index) const { return data()[index]; }
  T* begin() const { return data(); }
  T* end() const { return data() + size(); }
  std::span<T> span() const { return {data(), size()}; }

  Array slice(std::size_t first, std::size_t count) const {
    return Array(bytes_.slice(first * sizeof(T), count * sizeof(T)));
  }

 private:
  Bytes bytes_;
};

}  // namespace lockstep
