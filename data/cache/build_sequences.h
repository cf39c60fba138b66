#pragma once

#include <string>
#include <vector>

#include "data/cache/manifest.h"
#include "data/dataset.h"

// As data/cache/build.h, for the samples that have positions in place of columns.
namespace lockstep::data::cache {

// From files, or synthetic bytes.
CacheManifest build_text(const DataSpec& spec, const std::string& folder, const ReadProgress& progress);
CacheManifest build_text_for_model(const Schema& schema, const std::vector<std::string>& paths,
                                   const std::string& folder, const ReadProgress& progress);

CacheManifest build_synthetic_sequences(const DataSpec& spec, const std::string& folder);

}  // namespace lockstep::data::cache
