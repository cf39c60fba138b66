#pragma once

#include "data/cache/manifest.h"
#include "data/dataset.h"

// As data/cache/build.h, for a log with a row for each event.
namespace lockstep::data::cache {

CacheManifest build_events(const DataSpec& spec, const Schema* earlier, const std::string& folder,
                           const ReadProgress& progress);

// With labels, each user's last event is the one to predict. Without, the manifest's texts are the users'.
CacheManifest build_events_for_model(const Schema& schema, const std::vector<std::string>& paths,
                                     Labels labels, const std::string& folder, const ReadProgress& progress);

}  // namespace lockstep::data::cache
