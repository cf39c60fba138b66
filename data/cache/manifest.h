#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash.h"
#include "data/dataset.h"
#include "data/row_error.h"
#include "data/schema.h"

namespace lockstep::data::cache {

// All that reading some files gave. It holds no path.
struct CacheManifest {
  Schema schema;
  Hash128 train;  // The digests of sample files.
  std::optional<Hash128> test;
  std::optional<Hash128> valid;
  std::optional<Hash128> texts;
  std::string format;  // The file format of all the training files, or else the plainest for the schema.
  std::uint64_t distinct_ids = 0;
  std::vector<ColumnReport> columns;
  std::vector<FileWarning> notes;
  bool skipped_stray_labels = false;

  std::string to_json() const;
  static CacheManifest from_json(std::string_view text);
};

}  // namespace lockstep::data::cache
