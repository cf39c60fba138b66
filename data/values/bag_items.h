#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/spec.h"
#include "data/values/value.h"

namespace lockstep::data::values {

// The items of a list, or of a text with dividers. A text in brackets, as in ['a', 'b'], [1 2] or {1,2}, is a
// list as Python, JSON, NumPy or PostgreSQL write it.
class BagItems {
 public:
  BagItems(const CellValue& cell, std::string_view divider, RuleVersion rule);
  BagItems(const BagItems&) = delete;
  BagItems& operator=(const BagItems&) = delete;

  // It lasts until the next call.
  std::optional<CellValue> next();
  bool is_list() const { return is_bracketed_ || list_.items != nullptr; }
  // Whether "..." has stood for some items, as in NumPy's text of a long array.
  bool is_abridged() const { return is_abridged_; }

 private:
  void open_brackets();
  std::string_view unwrapped(std::string_view item);

  RuleVersion rule_;
  std::optional<CellValue> lone_;
  List list_;
  std::string_view rest_;
  std::string_view divider_;
  std::string cell_room_;
  std::string item_room_;
  bool is_bracketed_ = false;
  bool is_abridged_ = false;
};

}  // namespace lockstep::data::values
