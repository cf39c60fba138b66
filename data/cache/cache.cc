#include "data/cache/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>

#include "base/storage/file_lock.h"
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

std::optional<fs::path> variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == 0 ? std::nullopt : std::optional(fs::absolute(value));
}

bool make_usable(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  return fs::is_directory(folder, ignored) && ::access(folder.c_str(), R_OK | W_OK | X_OK) == 0;
}

std::string private_folder() {
  std::string path = variable("TMPDIR").value_or("/tmp") / ("lockstep-cache-" + std::to_string(::geteuid()));
  ::mkdir(path.c_str(), S_IRWXU);
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != ::geteuid() ||
      (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    throw failure("there is no folder for the data cache", "set LOCKSTEP_CACHE_DIR");
  }
  return path;
}

Hash128 key_of(std::string_view settings, std::span<const std::string> paths) {
  std::vector<Hash128> hashes{hash128(settings.data(), settings.size())};
  for (const std::string& path : paths) {
    const files::File file = files::File::open(path);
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

std::vector<fs::file_time_type> change_times(std::span<const std::string> paths) {
  std::vector<fs::file_time_type> times;
  std::error_code ignored;
  for (const std::string& path : paths) times.push_back(fs::last_write_time(path, ignored));
  return times;
}

// A manifest's file is a line with the hash of its JSON, then the JSON.
std::string checksum_line(std::string_view json) { return hash128(json.data(), json.size()).hex() + "\n"; }

std::optional<CacheManifest> load(const std::string& folder, const std::string& path) {
  if (::access(path.c_str(), R_OK) != 0) return std::nullopt;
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

// Other programs name files by hashes too, so the content must agree.
bool is_cache_entry(const fs::directory_entry& entry) {
  const fs::path& path = entry.path();
  const std::string kind = path.extension();
  std::error_code gone;
  if (kind == ".exchange") return entry.is_directory(gone) && path.stem().string().starts_with("lockstep-");
  if (!fs::is_regular_file(entry.symlink_status(gone))) return false;
  if (files::File::is_temporary_name(path.filename().string())) return true;
  if (!Hash128::from_hex(path.stem().string())) return false;
  std::string start(64, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  if (kind == ".manifest")
    return start.substr(32).starts_with("\n{\"") && Hash128::from_hex(start.substr(0, 32));
  if (kind == ".texts") return start.starts_with("LKCATS");
  return kind == ".samples" &&
         (start.starts_with("LKSMPL") || start.starts_with("LKTEXT") || start.starts_with("LKHIST"));
}

std::uint64_t bytes_in(const fs::path& path) {
  std::error_code gone;
  if (!fs::is_directory(fs::symlink_status(path, gone))) {
    const std::uint64_t size = fs::file_size(path, gone);
    return gone ? 0 : size;
  }
  std::uint64_t bytes = 0;
  for (fs::directory_iterator entry(path, gone), end; !gone && entry != end; entry.increment(gone))
    bytes += bytes_in(entry->path());
  return bytes;
}

// Adds up the entries for which `counts` holds.
CacheSize tally_entries(const std::string& folder, const std::function<bool(const fs::path&)>& counts) {
  CacheSize size;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (!is_cache_entry(entry)) continue;
    const std::uint64_t bytes = bytes_in(entry.path());
    if (counts(entry.path())) size = {size.files + 1, size.bytes + bytes};
  }
  return size;
}

bool remove_unless_in_use(const fs::path& path) {
  std::error_code code;
  const auto age = fs::file_time_type::clock::now() - fs::last_write_time(path, code);
  if (path.extension() == ".partial" && !code && age < std::chrono::hours(1)) return false;
  // Over NFS, only a writer may lock a file for itself.
  const storage::Descriptor file(
      ::open(path.c_str(), (::access(path.c_str(), W_OK) == 0 ? O_RDWR : O_RDONLY) | O_CLOEXEC));
  if (!storage::lock_unless_held(file)) return false;
  fs::remove_all(path, code);
  if (code) throw Error(Error::Kind::kFailure, {path}, "cannot remove it: " + code.message(), {});
  return true;
}

}  // namespace

std::string cache_folder() {
  if (const auto chosen = variable("LOCKSTEP_CACHE_DIR")) {
    if (make_usable(*chosen)) return *chosen;
    throw bad_input({*chosen}, "LOCKSTEP_CACHE_DIR is not a folder that can be written", "choose another");
  }
  if (const auto base = variable("XDG_CACHE_HOME"); base && make_usable(*base / "lockstep"))
    return *base / "lockstep";
  if (const auto home = variable("HOME"); home && make_usable(*home / ".cache/lockstep"))
    return *home / ".cache/lockstep";
  return private_folder();
}

CacheManifest cached(const std::string& folder, std::string_view settings, std::span<const std::string> paths,
                     const std::function<CacheManifest()>& build) {
  const auto times = change_times(paths);
  const std::string path = folder + "/" + key_of(settings, paths).hex() + ".manifest";
  if (auto manifest = load(folder, path)) {
    match_sources(folder, path, *manifest, paths);
    return std::move(*manifest);
  }

  CacheManifest manifest = build();
  const auto changed =
      static_cast<std::size_t>(std::ranges::mismatch(times, change_times(paths)).in1 - times.begin());
  if (changed < paths.size())
    throw bad_input({paths[changed]}, "it changed while it was read", "try again when it is complete");
  const std::string json = manifest.to_json();
  const std::string text = checksum_line(json) + json;
  files::File file = files::File::create_aside(folder);
  file.write(0, text.data(), text.size());
  file.publish(path);
  match_sources(folder, path, manifest, paths);
  return manifest;
}

std::shared_ptr<const Samples> open_in_use(const std::string& folder, const Hash128& digest) {
  const std::string path = sample_path(folder, digest);
  storage::Descriptor lock(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  ::flock(lock.get(), LOCK_SH | LOCK_NB);
  const auto both = std::make_shared<std::pair<std::shared_ptr<const Samples>, storage::Descriptor>>(
      open_samples(path), std::move(lock));
  return {both, both->first.get()};
}

CacheSize cache_size(const std::string& folder) {
  return tally_entries(folder, [](const fs::path& /*path*/) { return true; });
}

CacheSize clear_cache(const std::string& folder) { return tally_entries(folder, remove_unless_in_use); }

}  // namespace lockstep::data::cache
