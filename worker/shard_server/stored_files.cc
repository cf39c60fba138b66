#include "worker/shard_server/stored_files.h"

#include <fmt/format.h>

#include "base/json.h"
#include "store/checkpoint/manifest.h"

namespace lockstep::message {

static void to_json(Json& json, const ShardFile& file) {
  json = {{"size", file.size}, {"checksum", file.checksum.hex()}};
}

// A checksum that is no hash matches no file, and the file is then named as damaged.
static void from_json(const Json& json, ShardFile& file) {
  file = {json.at("size"), Hash128::from_hex(json.at("checksum").get<std::string>()).value_or(Hash128{})};
}

}  // namespace lockstep::message

namespace lockstep::servers {

// Only a copy has `starts_as`.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(TensorSpec, name, dense, width, optimizer, rate, momentum,
                                                beta1, beta2, epsilon, weight_decay, l1, l2, lanes, staleness,
                                                init_scale, seed, min_count, expire_after, max_rows,
                                                starts_as)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorEntry, id, spec, made_by)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Roster, generation, instances, tensors)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SaveManifest::Tensor, spec, step, files)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SaveManifest, folder, tensors)

namespace {

constexpr checkpoint::ManifestFormat kRosterFormat{"lockstep-servers", 1};
constexpr checkpoint::ManifestFormat kSaveFormat{"lockstep-tensors", 1};

template <class Content>
Content read_as(storage::Files& files, const std::string& path, const checkpoint::ManifestFormat& format) {
  try {
    return checkpoint::read_manifest(files, path, format).get<Content>();
  } catch (const Json::exception& error) {
    throw checkpoint::unreadable_manifest(path, error);
  }
}

}  // namespace

std::string roster_text(const Roster& roster) { return checkpoint::manifest_text(kRosterFormat, roster); }

Roster read_roster(storage::Files& files, const std::string& path) {
  return read_as<Roster>(files, path, kRosterFormat);
}

std::string save_manifest_text(const SaveManifest& manifest) {
  return checkpoint::manifest_text(kSaveFormat, manifest);
}

SaveManifest read_save_manifest(storage::Files& files, const std::string& path) {
  return read_as<SaveManifest>(files, path, kSaveFormat);
}

bool is_save_manifest(storage::Files& files, const std::string& path) {
  return checkpoint::is_manifest(files, path, kSaveFormat);
}

std::string difference(const TensorSpec& held, const TensorSpec& asked) {
  const Json first = held;
  const Json second = asked;
  for (const auto& [key, value] : first.items()) {
    if (value != second.at(key))
      return fmt::format("{} = {}, not {}", key, json_text(value), json_text(second.at(key)));
  }
  return {};
}

}  // namespace lockstep::servers
