#pragma once

#include <span>

#include "data/rows/row_parser.h"

namespace lockstep::data::rows {

// Sets is_id on each open column whose whole numbers are codes, and not quantities, as its name or the first
// rows show. Returns whether there was any.
bool mark_codes(ReadPlan& plan, std::span<const formats::FileLayout> files);

}  // namespace lockstep::data::rows
