#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/files/part_files.h"

// The record of a job that follows its data: which files it took up, and in which order. Each is recorded
// before any step trains on it.
namespace lockstep::follow {

using data::files::PartFile;

// Files that are learnt from together, or one that is set aside, or else a stop.
struct Arrival {
  std::vector<PartFile> files;
  std::uint64_t samples = 0;
  std::string digest;  // Of those samples.
  std::string set_aside_because;
  std::uint64_t stopped_at = 0;  // A step.
};

bool holds_arrivals(const std::string& folder);
// Throws if the record is damaged.
std::vector<Arrival> read_arrivals(const std::string& folder);
// The folder has those before `first` already. It is all on the disk when this returns.
void write_arrivals(const std::string& folder, const std::vector<Arrival>& all, std::size_t first = 0);
void remove_arrivals(const std::string& folder);

}  // namespace lockstep::follow
