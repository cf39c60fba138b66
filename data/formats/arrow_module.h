#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "data/formats/chunks.h"

// A FileFormat's functions for the formats that Arrow's library decodes, in data/formats/parquet/readers.cc.
// The first call loads the module.
namespace lockstep::data::formats {

void describe_with_arrow(FileLayout& layout, std::string_view head, const LayoutHints& hints);
std::unique_ptr<ChunkSource> open_with_arrow(const FileLayout& layout,
                                             const std::vector<std::size_t>& positions, RuleVersion rule);

}  // namespace lockstep::data::formats
