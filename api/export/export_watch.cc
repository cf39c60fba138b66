#include "api/export/export_watch.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <ranges>
#include <set>

#include "api/output/export_folder.h"
#include "api/output/run_files.h"
#include "base/storage/buckets.h"
#include "base/storage/paths.h"

namespace lockstep::exports {

ExportWatch::ExportWatch(const std::string& folder, std::optional<Version> start, Refuse refuse)
    : folder_(storage::full_path(folder)),
      refuse_(std::move(refuse)),
      base_(start),
      latest_(std::move(start)) {}

bool ExportWatch::look() {
  list();
  if (!std::exchange(has_looked_, true) && latest_) {
    // Those up to the one that it starts from are its past.
    bool is_past = false;
    for (Known& known : known_ | std::views::values | std::views::reverse) {
      is_past = is_past || known.link.checksum == latest_->checksum;
      if (is_past && known.link.parent.empty() && known.state == State::kNew) known.state = State::kPassed;
    }
  }
  const std::string before = latest_ ? latest_->checksum : "";
  for (Chain chain = best_chain(); !chain.empty() && !take(chain);) chain = best_chain();

  std::set<std::string> accounted_for;
  for (const Known& known : known_ | std::views::values) accounted_for.insert(known.link.checksum);
  for (Known& known : known_ | std::views::values) {
    if (known.state != State::kNew) continue;
    known.state = State::kInGap;
    if (accounted_for.contains(known.link.parent)) continue;
    refuse_(bad_input(
        {known.link.folder},
        fmt::format("there is a gap in the chain: this delta follows the model {}, which has not come",
                    known.link.parent)));
  }
  return latest_ && latest_->checksum != before;
}

void ExportWatch::list() {
  std::set<std::string> listed;
  for (std::vector<std::string> folders{folder_}; !folders.empty();) {
    const std::string folder = std::move(folders.back());
    folders.pop_back();
    for (const storage::Entry& entry : storage::entries_of(folder)) {
      const std::string path = std::filesystem::path(folder) / entry.name;
      if (!entry.is_folder || entry.name.starts_with('.')) continue;
      if (folder == folder_ && entry.name == output::kExportsFolder) folders.push_back(path);
      listed.insert(path);
      read(path, entry.changed);
    }
  }
  std::erase_if(known_, [&](const auto& entry) { return !listed.contains(entry.first); });
}

void ExportWatch::read(const std::string& folder, std::int64_t changed) {
  // It may have been refused only because it was still being copied.
  constexpr std::chrono::seconds kTryAgainAfter{2};
  const auto now = std::chrono::steady_clock::now();
  const auto found = known_.find(folder);
  const bool is_retry = found != known_.end() && found->second.state == State::kRefused;
  if (found != known_.end() && found->second.changed == changed &&
      !(is_retry && now - found->second.read_at > kTryAgainAfter))
    return;
  try {
    const std::optional<Link> link = link_in(folder);
    if (!link) return;
    Known& known = known_[folder];
    if (is_retry || known.link.checksum != link->checksum) known.state = State::kNew;
    std::tie(known.link, known.changed, known.read_at) = std::tie(*link, changed, now);
  } catch (const storage::StoreError&) {
    throw;
  } catch (const Error& error) {
    Known& known = known_[folder];
    std::tie(known.changed, known.read_at) = std::tie(changed, now);
    refuse(known, error);
  }
}

void ExportWatch::refuse(Known& known, const Error& error) {
  known.state = State::kRefused;
  if (std::exchange(known.fault, error.what()) != error.what()) refuse_(error);
}

ExportWatch::Chain ExportWatch::best_chain() {
  // Breadth first, so that each version is reached by its shortest chain.
  std::multimap<std::string, Known*> children;
  std::map<Known*, Known*> parent_of;
  std::vector<Known*> reached;
  for (Known& known : known_ | std::views::values) {
    if (known.state == State::kRefused) continue;
    if (!known.link.parent.empty()) children.emplace(known.link.parent, &known);
    if (known.link.parent.empty() && known.state == State::kNew) reached.push_back(&known);
  }
  const auto reach = [&](const std::string& checksum, Known* parent) {
    for (auto child = children.find(checksum); child != children.end(); child = children.find(checksum)) {
      parent_of[reached.emplace_back(children.extract(child).mapped())] = parent;
    }
  };
  std::size_t next = 0;
  for (const std::optional<Version>* root : {&latest_, &base_}) {
    if (*root) reach((*root)->checksum, nullptr);
    for (; next < reached.size(); ++next) reach(reached[next]->link.checksum, reached[next]);
  }

  std::set<Known*> inner;
  for (Known* parent : parent_of | std::views::values) inner.insert(parent);
  Known* best = nullptr;
  for (Known* known : reached) {
    if (known->state != State::kPassed && !inner.contains(known) &&
        (best == nullptr || known->link.folder > best->link.folder))
      best = known;
  }
  Chain chain;
  for (; best != nullptr; best = parent_of[best]) chain.push_back(best);
  std::ranges::reverse(chain);
  reachable_ = std::move(reached);
  return chain;
}

bool ExportWatch::take(const Chain& chain) {
  const std::string& root = chain[0]->link.parent;
  std::optional<Version> base = base_;
  std::optional<Version> version = latest_ && latest_->checksum == root ? latest_ : base_;
  for (Known* known : chain) {
    try {
      if (version && !known->link.parent.empty()) {
        version = with_delta(*version, known->link.folder);
      } else {
        output::check_exported_files(known->link.folder);
        version = base = open_whole(known->link.folder);
      }
    } catch (const storage::StoreError&) {
      throw;
    } catch (const Error& error) {
      refuse(*known, error);
      return false;
    }
  }
  for (Known* known : reachable_) known->state = State::kPassed;
  base_ = std::move(base);
  latest_ = std::move(version);
  return true;
}

Version ExportWatch::find(const std::string& checksum) const {
  std::vector<Link> links;
  for (const Known& known : known_ | std::views::values) {
    if (known.state != State::kRefused) links.push_back(known.link);
  }
  return version_among(std::move(links), checksum, {folder_}, base_);
}

}  // namespace lockstep::exports
