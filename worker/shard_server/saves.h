#pragma once

#include <string>

#include "store/snapshot.h"
#include "worker/shard_server/stored_files.h"

// A client's save on the disk; see docs/reference/stored-formats.md. All of these may block.
namespace lockstep::servers {

// A new name for the folder, within a save's, that servers write into.
std::string draft_name(std::uint64_t random);
std::string tensor_folder(const std::string& draft, std::size_t tensor);

// Throws bad_input if a save there would replace a file that is no save's, or a save by an empty one.
void check_save_folder(storage::Files& files, const std::string& folder, bool cluster_is_empty);
// Makes the manifest's draft the save that `folder` holds, and removes the shards of earlier saves and
// drafts.
void publish_save(storage::Files& files, const std::string& folder, const SaveManifest& manifest);
// Throws bad_input.
SaveManifest read_save(storage::Files& files, const std::string& folder);

message::ShardFile save_slots(Snapshot& snapshot, storage::Files& files, const std::string& folder,
                              std::size_t rank, std::size_t servers);
void load_slots(Shard& shard, const tables::SlotSet& slots, storage::Files& files, const TensorStart& from);

}  // namespace lockstep::servers
