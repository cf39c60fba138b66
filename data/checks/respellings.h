#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::data::checks {

// What a category's text may have been before some program saved it otherwise: with other zeros, in another
// letter case, without its quotes or dashes, or as another form of a boolean or a date. Each may be another
// value, too.
std::vector<std::string> respellings(std::string_view text);

}  // namespace lockstep::data::checks
