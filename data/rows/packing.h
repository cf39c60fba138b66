#pragma once

#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/error.h"

// Values as bytes, such that no two lists of them give the same. Only the same build may unpack them. A class
// takes part through `static auto fields(auto& self) { return std::tie(...); }`.
namespace lockstep::data::rows {

template <class T>
concept PlainValue = std::is_arithmetic_v<T> || std::is_enum_v<T>;

class Packer {
 public:
  template <class... Values>
  explicit Packer(const Values&... values) {
    (add(values), ...);
  }
  std::string take() { return std::move(bytes_); }

 private:
  template <class T>
  void add(const T& value) {
    if constexpr (PlainValue<T>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (requires { T::fields(value); }) {
      add(T::fields(value));
    } else if constexpr (requires { std::tuple_size<T>::value; }) {
      std::apply([this](const auto&... part) { (this->add(part), ...); }, value);
    } else if constexpr (requires { value.has_value(); }) {
      add(value.has_value());
      if (value) add(*value);
    } else if constexpr (PlainValue<typename T::value_type>) {
      add(value.size());
      bytes_.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof value[0]);
    } else {
      add(value.size());
      for (const auto& item : value) add(item);
    }
  }

  std::string bytes_;
};

class Unpacker {
 public:
  template <class... Values>
  explicit Unpacker(std::string_view bytes, Values&... values) : bytes_(bytes) {
    (take(values), ...);
    require(bytes_.empty(), "all that was packed is unpacked");
  }

 private:
  void take_bytes(void* to, std::size_t size) {
    require(size <= bytes_.size(), "all that is unpacked was packed");
    if (size > 0) std::memcpy(to, bytes_.data(), size);
    bytes_.remove_prefix(size);
  }

  std::size_t take_count() {
    std::size_t count = 0;
    take(count);
    require(count <= bytes_.size(), "a packed list fits its bytes");
    return count;
  }

  template <class Key, class Mapped>
  void take(std::unordered_map<Key, Mapped>& map) {
    for (std::size_t left = take_count(); left > 0; --left) {
      Key key{};
      take(key);
      take(map[key]);
    }
  }

  template <class T>
  void take(T& value) {
    if constexpr (PlainValue<T>) {
      take_bytes(&value, sizeof value);
    } else if constexpr (requires { T::fields(value); }) {
      auto fields = T::fields(value);
      take(fields);
    } else if constexpr (requires { std::tuple_size<T>::value; }) {
      std::apply([this](auto&... part) { (this->take(part), ...); }, value);
    } else if constexpr (requires { value.has_value(); }) {
      bool is_set = false;
      take(is_set);
      value.reset();
      if (is_set) take(value.emplace(typename T::value_type{}));
    } else if constexpr (PlainValue<typename T::value_type>) {
      value.resize(take_count());
      take_bytes(value.data(), value.size() * sizeof value[0]);
    } else {
      value.resize(take_count());
      for (auto& item : value) take(item);
    }
  }

  std::string_view bytes_;
};

template <class... Values>
std::string packed(const Values&... values) {
  return Packer(values...).take();
}

template <class... Values>
void unpack(std::string_view bytes, Values&... values) {
  static_cast<void>(Unpacker(bytes, values...));
}

}  // namespace lockstep::data::rows
