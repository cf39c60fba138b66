#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/stored_model.h"

namespace lockstep::exports {

inline constexpr const char* kModelChecksumKey = "model_checksum";
inline constexpr const char* kParentKey = "parent";

// A model, as an export or a chain of deltas gives it.
struct Version {
  StoredModel model;
  std::string checksum;        // Of its layers, its columns and its weights, however they are stored.
  std::string category_texts;  // A path, or empty.

  static Version of(StoredModel model, std::string category_texts);
};

// What an export's description says of its place in a chain.
struct Link {
  std::string folder;
  std::string checksum;  // Empty in an export of release 0.1.0.
  std::string parent;    // Empty unless it is a delta.
};

// None if the folder holds no export. Throws if its description is damaged.
std::optional<Link> link_in(const std::string& folder);

// From a run's folder, a whole export's or a model file.
Version open_whole(const std::string& path);
// From a checkpoint of a run.
Version open_step(const std::string& run, std::uint64_t step);
// Throws unless the delta is sound, and was made since that parent.
Version with_delta(const Version& parent, const std::string& delta);
// By a chain of these exports, which may begin with the version at hand. Throws if they have none.
Version version_among(std::vector<Link> links, const std::string& checksum, const Origin& where,
                      const std::optional<Version>& at_hand = {});
// As open_whole(), or from a delta, whose parents are looked for beside it and in `also`.
Version open_version(const std::string& path, const std::vector<std::string>& also = {});

}  // namespace lockstep::exports
