#pragma once

#include <string_view>

#include "data/formats/layout.h"

namespace lockstep::data::formats {

// Finds the separator, any title, the header, and what the cells show of the decimal mark.
void describe_csv(FileLayout& layout, std::string_view head, const LayoutHints& hints);

}  // namespace lockstep::data::formats
