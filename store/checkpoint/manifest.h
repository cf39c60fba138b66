#pragma once

#include <string>
#include <string_view>

#include "base/json.h"
#include "base/storage/files.h"

// The JSON file that describes a set of stored files: a format, a version, some content and its checksum.
namespace lockstep::checkpoint {

struct ManifestFormat {
  std::string_view name;
  unsigned version = 0;  // The one that is written. All earlier ones are read.
};

// Unlike damage, it must stop a resume: going back to an older checkpoint would discard this one.
struct ManifestTooNew : Error {
  explicit ManifestTooNew(const Error& error) : Error(error) {}
};

std::string manifest_text(const ManifestFormat& format, const Json& content);
// Returns the content. Throws bad_input, or ManifestTooNew.
Json read_manifest(storage::Files& files, const std::string& path, const ManifestFormat& format);
// Whether it is of this format and of a version that can be read. Its content may be damaged.
bool is_manifest(storage::Files& files, const std::string& path, const ManifestFormat& format);

// For a Json::exception that comes of a manifest or of its content.
Error unreadable_manifest(const std::string& path, const std::exception& cause);

}  // namespace lockstep::checkpoint
