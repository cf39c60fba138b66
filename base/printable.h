#pragma once

#include <string>
#include <string_view>

namespace lockstep {

// Text that cannot command a terminal. Control characters other than tabs and line feeds become \uNNNN, which
// keeps JSON and TOML valid, and bytes that are not UTF-8 become \xNN.
std::string printable(std::string_view text);

}  // namespace lockstep
