#include "api/follow/arrivals.h"

#include <fmt/format.h>

#include "base/arithmetic.h"
#include "store/checkpoint/manifest.h"

namespace lockstep::follow {
namespace {

constexpr checkpoint::ManifestFormat kFormat{"lockstep-arrivals", 1};

// A bucket cannot append, so the last page is written anew for each arrival. The first arrival may have a
// great many files, and so has a page to itself.
constexpr std::size_t kPerPage = 256;

std::size_t page_of(std::size_t arrival) { return ceil_div(arrival, kPerPage); }

std::string page_path(const std::string& folder, std::size_t page) {
  return fmt::format("{}/{:08}.json", folder, page);
}

Json as_json(const Arrival& arrival) {
  if (arrival.files.empty()) return {{"stopped_at", arrival.stopped_at}};
  Json files = Json::array();
  for (const auto& [path, entry] : arrival.files)
    files.push_back(
        {{"path", path}, {"size", entry.size}, {"changed", entry.changed}, {"inode", entry.inode}});
  if (arrival.samples == 0) return {{"files", files}, {"set_aside", arrival.set_aside_because}};
  return {{"files", files}, {"samples", arrival.samples}, {"digest", arrival.digest}};
}

Arrival arrival_from(const Json& json) {
  Arrival arrival{{},
                  json.value("samples", std::uint64_t{0}),
                  json.value("digest", ""),
                  json.value("set_aside", ""),
                  json.value("stopped_at", std::uint64_t{0})};
  for (const Json& file : json.value("files", Json::array()))
    arrival.files.push_back(
        {file.at("path"),
         {.size = file.at("size"), .changed = file.at("changed"), .inode = file.at("inode")}});
  return arrival;
}

}  // namespace

bool holds_arrivals(const std::string& folder) { return storage::real_files().exists(page_path(folder, 0)); }

std::vector<Arrival> read_arrivals(const std::string& folder) {
  storage::Files& files = storage::real_files();
  std::vector<Arrival> all;
  for (const std::string& name : files.list(folder)) {
    if (name.starts_with('.') || !name.ends_with(".json")) continue;
    const std::string path = page_path(folder, page_of(all.size()));
    if (path != fmt::format("{}/{}", folder, name))
      throw bad_input({path}, "this part of the record is missing");
    try {
      const Json page = checkpoint::read_manifest(files, path, kFormat);
      std::ranges::transform(page.at("arrivals"), std::back_inserter(all), arrival_from);
    } catch (const Json::exception& error) {
      throw checkpoint::unreadable_manifest(path, error);
    }
  }
  if (!all.empty() && all[0].samples > 0) return all;
  throw bad_input({folder}, "there is no record of arrivals here",
                  "remove data.replay to follow the files afresh");
}

void write_arrivals(const std::string& folder, const std::vector<Arrival>& all, std::size_t first) {
  storage::real_files().make_folders(folder);
  for (std::size_t page = page_of(first); page <= page_of(all.size() - 1); ++page) {
    Json listed = Json::array();
    for (std::size_t at = page == 0 ? 0 : (page - 1) * kPerPage + 1; at < all.size() && page_of(at) == page;
         ++at)
      listed.push_back(as_json(all[at]));
    storage::real_files().replace(page_path(folder, page),
                                  checkpoint::manifest_text(kFormat, {{"arrivals", listed}}));
  }
}

// The last goes first, so that a crash leaves a record that is only shorter.
void remove_arrivals(const std::string& folder) {
  storage::Files& files = storage::real_files();
  for (std::vector<std::string> names = files.list(folder); !names.empty(); names.pop_back()) {
    const std::string path = fmt::format("{}/{}", folder, names.back());
    if (!checkpoint::is_manifest(files, path, kFormat)) continue;
    files.remove(path);
    if (names.size() == 1) files.remove_if_empty(folder);
  }
}

}  // namespace lockstep::follow
