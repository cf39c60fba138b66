#pragma once

#include <string>
#include <vector>

#include "data/cache/manifest.h"
#include "data/dataset.h"

namespace lockstep::data::cache {

// These do the work that the cache saves. They write sample files into `folder`. `earlier` may be null.
CacheManifest build_dataset(const DataSpec& spec, const Schema* earlier, const std::string& folder,
                            const ReadProgress& progress);
CacheManifest build_for_model(const Schema& schema, const std::vector<std::string>& paths, Labels labels,
                              const std::string& folder, const ReadProgress& progress);
CacheManifest build_more(const Schema& schema, const DataSpec& spec, const std::string& path,
                         const std::string& folder);

}  // namespace lockstep::data::cache
