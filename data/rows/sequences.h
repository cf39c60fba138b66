#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "data/rows/rows.h"
#include "data/schema/columns.h"

// What turns the lists of a row into sequences that line up.
namespace lockstep::data::rows {

// The ids of a number's bucket and of a span of time's, with their column's seed. Stored models hold them, so
// the rules are fixed. A NaN has the id of a missing value.
std::uint64_t id_of_number(double number, std::uint64_t seed);
std::uint64_t id_of_time_span(double microseconds, std::uint64_t seed);

// Completes the lists of the last row, which are those of `bags`. So far a missing item has a NaN as its
// value, and a time is its own id. Times become ages, from `now` or else from the latest of them. Positions
// whose own item is missing go, and so do all but the last Column::length. Returns the fault, if they do not
// line up.
std::optional<std::string> line_up(std::span<const schema::Column* const> bags, RuleVersion rule,
                                   std::optional<std::int64_t> now, RowBlock& rows);

}  // namespace lockstep::data::rows
