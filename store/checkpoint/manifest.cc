#include "store/checkpoint/manifest.h"

#include <fmt/format.h>

#include "base/hash.h"

namespace lockstep::checkpoint {
namespace {

std::string checksum_of(const Json& content) {
  const std::string text = json_text(content);
  return hash128(text.data(), text.size()).hex();
}

}  // namespace

std::string manifest_text(const ManifestFormat& format, const Json& content) {
  const Json manifest = {{"format", format.name},
                         {"version", format.version},
                         {"checksum", checksum_of(content)},
                         {"content", content}};
  return json_text(manifest, 2) + "\n";
}

Json read_manifest(storage::Files& files, const std::string& path, const ManifestFormat& format) {
  if (!files.exists(path)) throw bad_input({path}, "there is no such file");
  try {
    Json manifest = parse_json(files.map(path).text(), {path});
    if (manifest.at("format") != format.name)
      throw bad_input({path}, fmt::format("its format is not \"{}\"", format.name));
    if (const unsigned version = manifest.at("version"); version > format.version) {
      throw ManifestTooNew(bad_input(
          {path},
          fmt::format("it is of version {}, and this Lockstep reads up to {}", version, format.version),
          "use a newer Lockstep"));
    }
    if (manifest.at("checksum") != checksum_of(manifest.at("content")))
      throw bad_input({path}, "it does not match its checksum");
    return std::move(manifest.at("content"));
  } catch (const Json::exception& error) {
    throw unreadable_manifest(path, error);
  }
}

bool is_manifest(storage::Files& files, const std::string& path, const ManifestFormat& format) {
  try {
    const Json manifest = parse_json(files.map(path).text(), {path});
    return manifest.at("format") == format.name && manifest.at("version") <= format.version;
  } catch (const Error&) {
    return false;
  } catch (const Json::exception&) {
    return false;
  }
}

Error unreadable_manifest(const std::string& path, const std::exception& cause) {
  return bad_input({path}, std::string("it cannot be read: ") + cause.what());
}

}  // namespace lockstep::checkpoint
