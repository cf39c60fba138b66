#include "api/cluster/roots.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "base/storage/paths.h"

namespace lockstep::cluster {
namespace {

namespace fs = std::filesystem;

constexpr int kMostLinks = 40;

fs::path follow(fs::path here, const fs::path& rest, int& links) {
  for (const fs::path& part : rest) {
    if (part.empty() || part == ".") continue;
    const fs::path next = part == ".." ? here.parent_path() : here / part;
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(next, not_a_link);
    if (!not_a_link && ++links > kMostLinks) throw bad_input({next}, "its links go round in a circle");
    here = not_a_link ? next : follow(here, target, links);
  }
  return here;
}

}  // namespace

std::string resolved(const std::string& path) {
  if (storage::is_in_bucket(path)) return storage::full_path(path);
  int links = 0;
  return follow({}, fs::absolute(path), links);
}

Roots::Roots(const std::vector<std::string>& folders, std::string daemon) : daemon_(std::move(daemon)) {
  for (const std::string& folder : folders) {
    std::error_code ignored;
    if (!storage::is_in_bucket(folder) && !fs::is_directory(folder, ignored))
      throw bad_input({"--root " + folder}, "there is no such folder");
    folders_.push_back(resolved(folder));
  }
  if (folders_.empty()) folders_.push_back(resolved("."));
}

std::string Roots::root_of(const std::string& path, const Origin& where) const {
  if (path.find('\0') != std::string::npos) throw bad_input(where, "a path holds a zero byte");
  const fs::path real = resolved(path);
  for (const std::string& folder : folders_) {
    const fs::path root = folder;
    if (std::ranges::mismatch(root, real).in1 == root.end()) return folder;
  }
  throw bad_input(
      where,
      fmt::format("{} is outside the roots of {}: {}",
                  real == path ? path : fmt::format("{}, which leads to {},", path, real.string()), daemon_,
                  fmt::join(folders_, ", ")),
      fmt::format("use a path under a root, or start {} with another --root", daemon_));
}

std::string Roots::root_of_folder(const std::string& folder, const Origin& where) const {
  std::string root = root_of(folder, where);
  // Below three levels, a run writes only in drafts that it has just named. A link to a folder is followed,
  // since it could hold further links.
  constexpr int kDeepest = 2;
  std::error_code ignored;
  fs::recursive_directory_iterator entry(
      folder, fs::directory_options::follow_directory_symlink | fs::directory_options::skip_permission_denied,
      ignored);
  for (; entry != fs::recursive_directory_iterator(); entry.increment(ignored)) {
    if (entry->is_symlink(ignored)) root_of(entry->path(), where);
    if (entry.depth() == kDeepest || (entry.depth() == 0 && entry->path().filename() != "checkpoints"))
      entry.disable_recursion_pending();
  }
  return root;
}

}  // namespace lockstep::cluster
