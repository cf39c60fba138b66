#include "data/cache/cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "base/storage/buckets.h"
#include "base/storage/cache_folder.h"
#include "base/storage/paths.h"
#include "data/cache/category_texts.h"
#include "data/cache/sample_file.h"
#include "data/files/file.h"
#include "devices/thread_pool.h"

namespace lockstep::data::cache {
namespace {

namespace fs = std::filesystem;

// Raise it when the same files and settings would give other samples, or another manifest.
constexpr std::uint64_t kCacheVersion = 6;
constexpr std::uint64_t kHashedAtOnce = std::uint64_t{16} << 20U;

Hash128 key_of(std::string_view settings, std::span<const std::string> paths,
               std::span<const std::string> versions) {
  std::vector<Hash128> hashes{hash128(settings.data(), settings.size())};
  for (std::size_t at = 0; at < paths.size(); ++at) {
    // An object need not be fetched to be known.
    if (storage::is_in_bucket(paths[at])) {
      hashes.push_back(hash128(versions[at].data(), versions[at].size()));
      continue;
    }
    const files::File file = files::File::open(paths[at]);
    const std::uint64_t size = file.size();
    hashes.push_back({size, 0});
    const std::size_t first = hashes.size();
    hashes.resize(first + ceil_div(size, kHashedAtOnce));
    parallel_blocks(size, kHashedAtOnce, [&](std::size_t begin, std::size_t end) {
      hashes[first + begin / kHashedAtOnce] = file.hash(begin, end - begin);
    });
  }
  return hash128(hashes.data(), hashes.size() * sizeof(Hash128), kCacheVersion);
}

std::vector<std::string> versions_of(std::span<const std::string> paths) {
  std::vector<std::string> versions;
  std::error_code ignored;
  for (const std::string& path : paths) {
    versions.push_back(storage::is_in_bucket(path)
                           ? storage::identity_of_object(path).hex()
                           : std::to_string(fs::last_write_time(path, ignored).time_since_epoch().count()));
  }
  return versions;
}

// A manifest's file is a line with the hash of its JSON, then the JSON.
std::string checksum_line(std::string_view json) { return hash128(json.data(), json.size()).hex() + "\n"; }

std::optional<CacheManifest> load(const std::string& folder, const std::string& path) {
  if (!storage::use_cache_entry(path).is_open()) return std::nullopt;
  const files::File file = files::File::open(path);
  std::string text(file.size(), '\0');
  file.read(0, text.data(), text.size());
  const std::string_view json = std::string_view(text).substr(text.find('\n') + 1);
  if (!text.starts_with(checksum_line(json))) return std::nullopt;
  CacheManifest manifest = CacheManifest::from_json(json);
  for (const auto& samples : {std::optional(manifest.train), manifest.test, manifest.valid}) {
    if (samples && !samples_are_intact(folder, *samples)) return std::nullopt;
  }
  if (manifest.texts && !texts_are_intact(folder, *manifest.texts)) return std::nullopt;
  return manifest;
}

// What others may do with a file of this group that is made from `sources`: read it, if they can read those.
mode_t mode_for(std::span<const std::string> sources, gid_t group) {
  mode_t mode = S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH;
  std::set<fs::path> seen;
  std::error_code ignored;
  for (const std::string& source : sources) {
    if (storage::is_in_bucket(source)) return S_IRUSR | S_IWUSR;
    for (fs::path path = fs::canonical(source, ignored); seen.insert(path).second;
         path = path.parent_path()) {
      struct stat status{};
      const bool is_there = ::stat(path.c_str(), &status) == 0;
      const mode_t granted = !is_there ? 0 : S_ISDIR(status.st_mode) ? status.st_mode << 2U : status.st_mode;
      const bool by_group = (granted & S_IRGRP) != 0;
      const bool by_all = by_group && (granted & S_IROTH) != 0;
      if (!by_all) mode &= ~S_IROTH;
      if (!(status.st_gid == group ? by_group : by_all)) mode &= ~S_IRGRP;
    }
  }
  return mode;
}

// Entries begin private, and a source may have become so since. Another user's stay as they are.
void match_sources(const std::string& folder, const std::string& path, const CacheManifest& manifest,
                   std::span<const std::string> sources) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return;
  std::vector<std::string> entries{path};
  for (const auto& samples : {std::optional(manifest.train), manifest.test, manifest.valid}) {
    if (samples) entries.push_back(sample_path(folder, *samples));
  }
  if (manifest.texts) entries.push_back(texts_path(folder, *manifest.texts));
  const mode_t mode = mode_for(sources, status.st_gid);
  for (const std::string& entry : entries) ::chmod(entry.c_str(), mode);
}

}  // namespace

CacheManifest cached(const std::string& folder, std::string_view settings, std::span<const std::string> paths,
                     const std::function<CacheManifest()>& build) {
  const std::vector<std::string> versions = versions_of(paths);
  const std::string path = folder + "/" + key_of(settings, paths, versions).hex() + ".manifest";
  if (auto manifest = load(folder, path)) {
    match_sources(folder, path, *manifest, paths);
    return std::move(*manifest);
  }

  CacheManifest manifest = build();
  const auto changed =
      static_cast<std::size_t>(std::ranges::mismatch(versions, versions_of(paths)).in1 - versions.begin());
  if (changed < paths.size())
    throw bad_input({paths[changed]}, "it changed while it was read", "try again when it is complete");
  const std::string json = manifest.to_json();
  const std::string text = checksum_line(json) + json;
  files::File file = files::File::create_aside(folder);
  file.write(0, text.data(), text.size());
  file.publish(path);
  match_sources(folder, path, manifest, paths);
  std::error_code gone;
  const std::uint64_t added = fs::file_size(sample_path(folder, manifest.train), gone);
  storage::keep_cache_within_limit(folder, gone ? 0 : added);
  return manifest;
}

std::shared_ptr<const Samples> open_in_use(const std::string& folder, const Hash128& digest) {
  const std::string path = sample_path(folder, digest);
  storage::Descriptor lock = storage::use_cache_entry(path);
  const auto both = std::make_shared<std::pair<std::shared_ptr<const Samples>, storage::Descriptor>>(
      open_samples(path), std::move(lock));
  return {both, both->first.get()};
}

}  // namespace lockstep::data::cache
