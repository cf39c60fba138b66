#pragma once

#include "base/json.h"
#include "job/job.h"

// The config.json of a Hugging Face model, of the GPT-2 or the Llama family.
namespace lockstep::hub {

inline constexpr const char* kConfigFile = "config.json";

struct Config {
  ModelSettings model;
  std::uint64_t vocabulary = 0;
};

// Throws bad_input that names an architecture or a setting which Lockstep does not implement.
Config read_config(const Json& json, const Origin& where);

// Writes it over `json`, and keeps the keys that say something else. Throws if the family has no such model.
Json config_as_json(const Config& config, Json json, const Origin& where);

}  // namespace lockstep::hub
