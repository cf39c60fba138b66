#include "store/checkpoint/publish.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include "base/storage/paths.h"

namespace lockstep::checkpoint {

std::string shard_path(const std::string& folder, std::size_t shard) {
  return fmt::format("{}/shard-{}.safetensors", folder, shard);
}

bool is_shard_name(const std::string& name) {
  return ::fnmatch("shard-+([0-9]).safetensors", name.c_str(), FNM_EXTMATCH) == 0;
}

void publish(storage::Files& files, const Publication& publication, const std::function<void()>& make_room) {
  const auto& [draft, parts, folder, subfolder, manifest_name, manifest] = publication;
  const std::string drafted = draft + "/" + manifest_name;
  const std::string published = folder + "/" + manifest_name;
  if (parts.empty()) files.make_folders(draft);
  files.replace(drafted, manifest, files.access_of(published));
  if (make_room) make_room();
  // One rename, if it will do, leaves no half of a checkpoint behind after a crash.
  if (subfolder.empty() && !storage::is_in_bucket(folder) && !files.exists(folder))
    return files.rename(draft, folder);
  const std::string home = subfolder.empty() ? folder : folder + "/" + subfolder;
  if (!parts.empty()) files.make_folders(home);
  // Renaming a folder also puts the names of its shards on the disk, which writing them did not.
  for (const std::string& part : parts)
    files.rename(fmt::format("{}/{}", draft, part), fmt::format("{}/{}", home, part));
  files.rename(drafted, published);
}

std::vector<std::string> published_files(storage::Files& files, const std::string& folder,
                                         std::string_view manifest_name) {
  std::vector<std::string> names = files.list(folder);
  std::erase_if(names,
                [&](const std::string& name) { return name != manifest_name && !is_shard_name(name); });
  std::ranges::stable_partition(names, [&](const std::string& name) { return name == manifest_name; });
  return names;
}

void unpublish(storage::Files& files, const std::string& folder, std::string_view manifest_name) {
  for (const std::string& name : published_files(files, folder, manifest_name))
    files.remove(fmt::format("{}/{}", folder, name));
  files.remove_if_empty(folder);
}

}  // namespace lockstep::checkpoint
