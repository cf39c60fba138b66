#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "data/cache/manifest.h"

namespace lockstep::data::cache {

// The cache's folder, made if need be, as an absolute path.
std::string cache_folder();

// The manifest for these settings and the content of these files: from `folder` if it is there with its
// samples intact, and otherwise from `build`. Jobs that build the same one at once write the same bytes.
CacheManifest cached(const std::string& folder, std::string_view settings, std::span<const std::string> paths,
                     const std::function<CacheManifest()>& build);

// Opens a sample file, which clear_cache() then leaves alone for as long as the result lives.
std::shared_ptr<const Samples> open_in_use(const std::string& folder, const Hash128& digest);

struct CacheSize {
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
};

// These count and remove only what Lockstep has put in the folder. Clearing returns what it removed.
CacheSize cache_size(const std::string& folder);
CacheSize clear_cache(const std::string& folder);

}  // namespace lockstep::data::cache
