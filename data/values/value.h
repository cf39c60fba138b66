#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

// What every source of rows gives. data/schema/value_rule.h makes features of it.
namespace lockstep::data::values {

class TypedColumn;

// It is scaled by 10^-scale.
struct Decimal {
  std::string_view bytes;  // A little-endian integer in two's complement.
  int scale = 0;
};

struct Time {
  enum class Kind : std::uint8_t { kDate, kInstant, kOfDay, kDuration };

  Kind kind = Kind::kInstant;
  std::int64_t ticks = 0;  // Since 1970 in UTC, or since midnight.
  int digits = 0;          // A tick is 10^-digits seconds.
};

struct Binary {
  std::string_view bytes;
  bool is_uuid = false;
};

struct List {
  const TypedColumn* items = nullptr;
  std::size_t first = 0;
  std::size_t end = 0;
};

// A text is UTF-8, and a null is the empty text. A value owns nothing.
using CellValue = std::variant<std::string_view, bool, std::int64_t, std::uint64_t, float, double, Decimal,
                               Time, Binary, List>;

class TypedColumn {
 public:
  virtual ~TypedColumn() = default;
  virtual CellValue at(std::size_t row) const = 0;
};

// By position in their file, and null where one is not read.
using TypedColumns = std::vector<std::shared_ptr<const TypedColumn>>;

struct ColumnType {
  enum class Kind : std::uint8_t { kCells, kLists, kListsOfFloats, kOther };

  Kind kind = Kind::kCells;
  std::string name;  // For messages about the last three.

  static auto fields(auto& self) { return std::tie(self.kind, self.name); }
};

}  // namespace lockstep::data::values
