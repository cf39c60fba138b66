#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "data/cache/manifest.h"

namespace lockstep::data::cache {

// The manifest for these settings and the content of these files: from `folder` if it is there with its
// samples intact, and otherwise from `build`. Jobs that build the same one at once write the same bytes.
CacheManifest cached(const std::string& folder, std::string_view settings, std::span<const std::string> paths,
                     const std::function<CacheManifest()>& build);

// Opens a sample file, which then stays in the cache for as long as the result lives.
std::shared_ptr<const Samples> open_in_use(const std::string& folder, const Hash128& digest);

}  // namespace lockstep::data::cache
