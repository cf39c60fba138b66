#pragma once

#include <span>

#include "data/dataset.h"
#include "data/formats/layout.h"
#include "data/rows/row_parser.h"
#include "data/rows/rows.h"

namespace lockstep::data::rows {

// Parses the files on all cores and puts their rows in `spill`, in order, up to the first fault. Helpers get
// their work through `folder`.
Survey scan(const ReadPlan& plan, std::span<const formats::FileLayout> files, Spill& spill,
            const std::string& folder, const ReadProgress& progress);

// Parses chunks until they have this many rows, on one core. It ends in silence at a fault, since the scan
// meets it again and knows whether another comes first. There is one chunk at least.
std::vector<ParsedChunk> parse_first_rows(const ReadPlan& plan, std::span<const formats::FileLayout> files,
                                          std::size_t rows = 1);

}  // namespace lockstep::data::rows
