#pragma once

#include <string>
#include <vector>

#include "data/cache/manifest.h"
#include "data/dataset.h"

// As data/cache/build.h, for a text of bytes or of tokens.
namespace lockstep::data::cache {

// Gives a job that names no data.format that of its files. Throws unless they all have one.
void infer_text_format(DataSpec& spec, const Schema* earlier);

CacheManifest build_text(const DataSpec& spec, const Schema* earlier, const std::string& folder,
                         const ReadProgress& progress);
CacheManifest build_text_for_model(const Schema& schema, const std::vector<std::string>& paths,
                                   const std::string& folder, const ReadProgress& progress);

}  // namespace lockstep::data::cache
