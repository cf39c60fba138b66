#pragma once

#include <string>
#include <vector>

#include "base/storage/files.h"
#include "worker/shard_server/spec.h"

// The two JSON files of parameter servers; see docs/reference/stored-formats.md. The members' names are their
// keys. The readers throw bad_input.
namespace lockstep::servers {

// servers.json: what a directory must not forget when it dies.
struct Roster {
  std::uint64_t generation = 0;          // The last that clients may have used.
  std::vector<std::uint64_t> instances;  // Its servers. What any other holds is out of date.
  std::vector<TensorEntry> tensors;
};

std::string roster_text(const Roster& roster);
Roster read_roster(storage::Files& files, const std::string& path);

// tensors.json: what a client's save holds.
struct SaveManifest {
  struct Tensor {
    TensorSpec spec;
    std::uint64_t step = 0;
    std::vector<message::ShardFile> files;
  };
  std::string folder;  // Within the save's.
  std::vector<Tensor> tensors;
};

std::string save_manifest_text(const SaveManifest& manifest);
SaveManifest read_save_manifest(storage::Files& files, const std::string& path);
// Whether it says that it is one, of a version that this build reads, even if it is damaged.
bool is_save_manifest(storage::Files& files, const std::string& path);

// The first option in which they differ, by its stored key, such as "width = 8, not 16".
std::string difference(const TensorSpec& held, const TensorSpec& asked);

}  // namespace lockstep::servers
