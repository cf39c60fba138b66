#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/row_error.h"
#include "data/rows/row_parser.h"

namespace lockstep::data::checks {

// The same for texts that differ only in letter case or width, spaces or a final period.
std::string loose_spelling(std::string_view text);

// For each category, the first two texts at the head of the file that a person would take for one.
std::vector<FileWarning> find_lookalikes(rows::ReadPlan plan, const formats::FileLayout& file);

}  // namespace lockstep::data::checks
