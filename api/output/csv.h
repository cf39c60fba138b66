#pragma once

#include <string>
#include <string_view>

namespace lockstep::output {

// Text that a spreadsheet would run as a formula gets an apostrophe. Some spreadsheets split cells at a
// semicolon or a tab, so those are quoted too.
void append_csv_cell(std::string& line, std::string_view text);

}  // namespace lockstep::output
