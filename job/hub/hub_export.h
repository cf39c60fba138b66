#pragma once

#include <cstdint>
#include <string>

#include "job/stored_model.h"

namespace lockstep::hub {

// Writes a gpt or a llama into an empty folder, for transformers to load. `where` is the model, for errors.
// Returns the path of the weights, which are split into files of at most `largest` bytes.
std::string write_hub_folder(storage::Files& files, const StoredModel& model, const Origin& where,
                             const std::string& folder, std::uint64_t largest);

}  // namespace lockstep::hub
