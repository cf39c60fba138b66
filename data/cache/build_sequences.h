#pragma once

#include <string>
#include <vector>

#include "data/cache/manifest.h"
#include "data/dataset.h"

// As data/cache/build.h, for the samples that have positions in place of columns.
namespace lockstep::data::cache {

CacheManifest build_synthetic_sequences(const DataSpec& spec, const std::string& folder);

// What texts need too.
std::vector<LabelClass> numbered_classes(std::size_t count);
void expect_task(const DataSpec& spec, TaskKind task, const char* cause);
// For data.samples synthetic samples.
void expect_room(const DataSpec& spec, std::uint64_t sample_bytes);

}  // namespace lockstep::data::cache
