#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/spec.h"
#include "data/values/value.h"

// A value has many spellings, and a category is hashed from one of them.
namespace lockstep::data::values {

// The value as programs write it in a cell, trimmed. A NaN is empty. It may lie in `room`.
std::string_view written(const CellValue& value, RuleVersion rule, std::string& room);

// 0.1 as a float is 0.10000000149011612 as a double. These give 0.1 for both.
double as_written(float number);
double as_written(double number);

// With no exponent, and the fewest digits that give the number back.
std::string canonical_number(double number);
// The one spelling of a trimmed text, if that is another.
std::optional<std::string> canonical_text(std::string_view text);

// Whether it is a whole number in a float, or in a float's spelling, that is too long to have all its digits.
bool has_lost_digits(const CellValue& value);

}  // namespace lockstep::data::values
