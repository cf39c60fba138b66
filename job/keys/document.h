#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.h"

// A job's TOML, flattened, with the place of every value.
namespace lockstep::keys {

inline constexpr std::size_t kMaxJobBytes = std::size_t{16} << 20;

struct TomlValue {
  using List = std::vector<TomlValue>;
  struct Field;
  using Table = std::vector<Field>;  // Only inside a list, or empty.
  struct Date {};

  std::variant<Date, bool, std::int64_t, double, std::string, List, Table> content;
  Origin where;
  std::string spelling;  // Of a bare word in a flag, which a text keeps even if it looks like a number.

  template <class T>
  const T* get() const {
    return std::get_if<T>(&content);
  }
  // As a message shows it.
  std::string shown() const;
};

struct TomlValue::Field {
  std::string key;
  TomlValue value;
};

struct Entry {
  TomlValue value;
  std::string base;  // The folder that its relative paths start from.
};

// By full key, such as "optimizer.tables.rate".
using Document = std::map<std::string, Entry>;

Document parse_document(std::string_view text, const std::string& file, const std::string& base);
// Applies KEY=VALUE, where VALUE is TOML or a bare word, and returns the key.
std::string assign(Document& document, std::string_view assignment, const Origin& where,
                   const std::string& base);

}  // namespace lockstep::keys
