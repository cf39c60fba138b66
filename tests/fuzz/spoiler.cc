#include "tests/fuzz/spoiler.h"

#include <array>
#include <functional>
#include <limits>

#include "transport/messages/layouts.capnp.h"

namespace lockstep::fuzz {
namespace {

// Lists the changes that can be made to a message.
class Places {
 public:
  explicit Places(std::uint32_t how) : way_(how % 8), amount_(how / 8) {}

  template <class T>
  void operator()(const char* /*name*/, T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      changes.emplace_back([&] { value = spoilt(value); });
    } else if constexpr (std::is_enum_v<T>) {
      changes.emplace_back([&] { value = static_cast<T>(amount_ % wire::Layout<T>::kCount); });
    } else if constexpr (requires { value.begin(); }) {
      if constexpr (requires { value.resize(0); }) changes.emplace_back([&] { resize(value); });
      for (auto& element : value) {
        (*this)("", element);
        // An ExactSum's digits would crowd out all else.
        if (std::is_arithmetic_v<typename T::value_type>) break;
      }
    } else {
      wire::Layout<T>::each_field(
          value, [this](const char* name, wire::Place /*place*/, auto& member) { (*this)(name, member); });
    }
  }

  template <class T>
  void operator()(const char* name, std::optional<T>& value) {
    if (value) (*this)(name, *value);
  }

  template <class... Bodies>
  void operator()(const char* name, std::variant<Bodies...>& value) {
    std::visit([&](auto& body) { (*this)(name, body); }, value);
  }

  void operator()(const char* /*name*/, Error& /*error*/) {}

  void operator()(const char* name, std::string& text) {
    // A real file is opened by this name, so it may only be lost.
    if (std::string_view(name) == "samples")
      return static_cast<void>(changes.emplace_back([&] { text.clear(); }));
    changes.emplace_back([&] {
      if (way_ == 0 || text.empty()) return text.resize(amount_ % (text.size() + 2), '1');
      text[amount_ / 256 % text.size()] = static_cast<char>(way_ < 4 ? amount_ : '0' + amount_ % 10);
    });
  }

  template <class T>
  void operator()(const char* /*name*/, Array<T>& array) {
    changes.emplace_back([&] {
      std::vector<T> values(array.begin(), array.end());
      if (values.empty() || amount_ % 2 == 0) {
        resize(values);
      } else {
        T& value = values[amount_ / 2 % values.size()];
        value = spoilt(value);
      }
      array = Array<T>::copy_of(values);
    });
  }

  std::vector<std::function<void()>> changes;

 private:
  template <class T>
  T spoilt(T value) const {
    using Limits = std::numeric_limits<T>;
    if constexpr (std::is_same_v<T, bool>) {
      return !value;
    } else if constexpr (std::is_floating_point_v<T>) {
      return std::array<T, 8>{0,
                              -value,
                              -1,
                              Limits::quiet_NaN(),
                              Limits::infinity(),
                              Limits::max(),
                              Limits::denorm_min(),
                              static_cast<T>(amount_)}[way_];
    } else {
      const auto wide = static_cast<std::uint64_t>(value);
      const auto most = static_cast<std::uint64_t>(Limits::max());
      return static_cast<T>(std::array<std::uint64_t, 8>{0, wide + 1, wide - 1, amount_ % 16, amount_, most,
                                                         most / 2 + 1, wide ^ (1ULL << amount_ % 64)}[way_]);
    }
  }

  template <class T>
  void resize(std::vector<T>& list) const {
    const std::size_t size = list.size();
    list.resize(std::array<std::size_t, 4>{0, size + 1, size - (size > 0 ? 1 : 0), 2 * size}[way_ % 4],
                list.empty() || way_ < 4 ? T{} : T(list.front()));
  }

  std::uint32_t way_;
  std::uint32_t amount_;
};

}  // namespace

void spoil(Message& message, std::size_t place, std::uint32_t how) {
  Places places(how);
  places("", static_cast<MessageVariant&>(message));
  if (!places.changes.empty()) places.changes[place % places.changes.size()]();
}

}  // namespace lockstep::fuzz
