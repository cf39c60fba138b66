#pragma once

#include <optional>
#include <string>
#include <vector>

#include "store/checkpoint/checkpoint.h"

// The part of `verify` that checks stored models and exports.
namespace lockstep::run {

struct FileCheck {
  std::vector<std::string> damage;  // Each names a file, and says what is wrong with it.
  bool has_checksums = true;
};

// Of a model file, or of a folder's model and export, and the export in its default place.
FileCheck verify_files(const std::string& path);
// Whether the run's model holds the weights of its last checkpoint, if the job ended there. Says why not.
std::optional<std::string> why_model_is_not_of(const std::string& run, const checkpoint::Checkpoint& last);

}  // namespace lockstep::run
