#pragma once

#include <string>
#include <vector>

#include "api/export/model_version.h"
#include "base/json.h"

// Each of these takes the place of any export in `folder` once it is whole, and returns the names of its
// files.
namespace lockstep::exports {

struct WholeOptions {
  std::uint64_t largest_file = model_file::kLargestModelFile;
  bool tables = false;
  Json sample_rows = Json::array();  // As first_rows() gives them.
};

std::vector<std::string> write_whole(const Version& version, const std::string& folder,
                                     const WholeOptions& options = {});
std::vector<std::string> write_delta(const Version& parent, const Version& version,
                                     const std::string& folder);
// `source` is where the model came from.
std::vector<std::string> write_for_hub(const StoredModel& model, const std::string& source,
                                       const std::string& folder, std::uint64_t largest_file);

}  // namespace lockstep::exports
