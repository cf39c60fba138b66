#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/storage/files.h"

// How a job's checkpoint and a client's save appear and go. Owners write their shards into a draft folder
// that no other attempt uses, so a late writer can spoil nothing. The manifest appears last, so a reader that
// finds it finds all that it names.
namespace lockstep::checkpoint {

std::string shard_path(const std::string& folder, std::size_t shard);
bool is_shard_name(const std::string& name);

struct Publication {
  std::string draft;
  std::vector<std::string> parts;  // The names in the draft of shards, or of folders of shards.
  std::string folder;              // Where the manifest goes. Files that Lockstep did not write stay there.
  std::string subfolder;           // Of that folder, for the parts; empty if they lie beside the manifest.
  std::string manifest_name;
  std::string manifest;
};

// All of it is on the disk when it returns. A manifest that is there is replaced. `make_room` is called once
// nothing is left to write, so that a full disk never costs what it removes.
void publish(storage::Files& files, const Publication& publication,
             const std::function<void()>& make_room = {});

// The names of a folder's manifest and shards, with the manifest first.
std::vector<std::string> published_files(storage::Files& files, const std::string& folder,
                                         std::string_view manifest_name);
// Removes those in that order, and the folder too if it has no others.
void unpublish(storage::Files& files, const std::string& folder, std::string_view manifest_name = {});

}  // namespace lockstep::checkpoint
