#include "worker/shard_server/saves.h"

#include <fmt/format.h>

#include <optional>
#include <set>

#include "base/scatter.h"
#include "store/checkpoint/shard_file.h"

namespace lockstep::servers {
namespace {

constexpr std::string_view kDraftPrefix = "shards-";
constexpr const char* kManifestName = "tensors.json";
constexpr std::size_t kDraftDigits = 16;
constexpr std::size_t kRandomDigits = 10;

std::string manifest_path(const std::string& folder) { return folder + "/" + kManifestName; }

bool is_draft_name(const std::string& name) {
  return name.starts_with(kDraftPrefix) && name.size() == kDraftPrefix.size() + kDraftDigits &&
         name.find_first_not_of("0123456789abcdef", kDraftPrefix.size()) == std::string::npos;
}

// The last digits are a check on the first, so the name of a draft that was left behind shows who made it.
std::string name_from(std::uint64_t random) {
  return fmt::format("{}{:0{}x}{:06x}", kDraftPrefix, random, kRandomDigits, scatter(random + 1) >> 40U);
}

bool was_named_here(const std::string& name) {
  return is_draft_name(name) &&
         name == name_from(std::stoull(name.substr(kDraftPrefix.size(), kRandomDigits), nullptr, 16));
}

std::optional<SaveManifest> sound_save(storage::Files& files, const std::string& folder) {
  try {
    return read_save(files, folder);
  } catch (const Error&) {
    return {};
  }
}

// Whatever else has been put among the shards stays, with the folders that hold it.
void remove_shards(storage::Files& files, const std::string& draft, std::string_view manifest_name) {
  for (const std::string& tensor : files.list(draft)) {
    const std::string folder = fmt::format("{}/{}", draft, tensor);
    if (tensor.find_first_not_of("0123456789") == std::string::npos && files.is_folder(folder))
      checkpoint::unpublish(files, folder);
  }
  checkpoint::unpublish(files, draft, manifest_name);
}

}  // namespace

std::string draft_name(std::uint64_t random) {
  return name_from(random >> (4 * (kDraftDigits - kRandomDigits)));
}

std::string tensor_folder(const std::string& draft, std::size_t tensor) {
  return fmt::format("{}/{}", draft, tensor);
}

void check_save_folder(storage::Files& files, const std::string& folder, bool cluster_is_empty) {
  const std::string path = manifest_path(folder);
  if (!files.exists(path)) return;
  if (!is_save_manifest(files, path)) {
    throw bad_input({path}, "it is not part of a save that this Lockstep can read, and would be replaced",
                    "save to another folder, or move it");
  }
  if (!cluster_is_empty) return;
  if (const std::optional<SaveManifest> earlier = sound_save(files, folder);
      !earlier || !earlier->tensors.empty()) {
    throw bad_input({folder}, "the cluster has no tables or tensors, and would wipe the save that is there",
                    "load it first, or save to another folder");
  }
}

void publish_save(storage::Files& files, const std::string& folder, const SaveManifest& manifest) {
  check_save_folder(files, folder, manifest.tensors.empty());
  const std::string earlier = sound_save(files, folder).value_or(SaveManifest{}).folder;
  // The earlier save stays whole until this one's manifest replaces its own, so the shards get a new folder.
  SaveManifest published = manifest;
  published.folder = draft_name(hash64(manifest.folder));
  checkpoint::Publication publication{.draft = folder + "/" + manifest.folder,
                                      .folder = folder,
                                      .subfolder = published.folder,
                                      .manifest_name = kManifestName,
                                      .manifest = save_manifest_text(published)};
  for (std::size_t t = 0; t < manifest.tensors.size(); ++t) publication.parts.push_back(std::to_string(t));
  checkpoint::publish(files, publication);
  for (const std::string& name : files.list(folder)) {
    // Only a draft whose publication was cut short has a manifest of Lockstep's.
    if (name != published.folder && (name == earlier || was_named_here(name)))
      remove_shards(files, fmt::format("{}/{}", folder, name), name == earlier ? "" : kManifestName);
  }
}

SaveManifest read_save(storage::Files& files, const std::string& folder) {
  auto manifest = read_save_manifest(files, manifest_path(folder));
  std::set<std::string> names;
  bool sound = is_draft_name(manifest.folder);
  for (const SaveManifest::Tensor& tensor : manifest.tensors) {
    check_spec(tensor.spec);
    sound = sound && names.insert(tensor.spec.name).second && !tensor.files.empty();
  }
  if (!sound) throw bad_input({manifest_path(folder)}, "it does not describe a save");
  return manifest;
}

message::ShardFile save_slots(Snapshot& snapshot, storage::Files& files, const std::string& folder,
                              std::size_t rank, std::size_t servers) {
  const checkpoint::ShardRecord record =
      checkpoint::save_shard(snapshot, files, folder, rank, servers).record;
  return {record.size, record.checksum};
}

void load_slots(Shard& shard, const tables::SlotSet& slots, storage::Files& files, const TensorStart& from) {
  std::vector<checkpoint::ShardRecord> records;
  records.reserve(from.files.size());
  for (const message::ShardFile& file : from.files) records.push_back({file.size, file.checksum});
  checkpoint::restore_shard(shard, slots, files, from.folder, records);
}

}  // namespace lockstep::servers
