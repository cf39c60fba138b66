#pragma once

#include <cstdint>
#include <string>

#include "job/job.h"

namespace lockstep::plan {

// What one GPU, or one core among busy ones, gets done in a second.
struct Rates {
  double product_flops = 0;
  double rectified_flops = 0;  // Counting the zeros that are skipped.
  double attention_flops = 0;
  double activation_bytes = 0;  // Of a lane's values, which a CPU finds in its caches.
  double memory_bytes = 0;
  // Of tables: ids grouped and summed, and distinct rows read and updated. With 0, only their bytes count.
  double ids = 0;
  double rows = 0;
};

struct Link {
  double bytes_per_second = 0;  // Each way.
  double latency_seconds = 0;
};

// Bytes of memory. Each GPU has `gpu`, and 0 means that there is none.
struct Room {
  std::uint64_t host = 0;
  std::uint64_t gpu = 0;
};

struct Machine {
  std::string name;
  Room room;
  Rates rates;
  Link link;
  std::size_t cores = 0;  // That its workers share; 0 if each has its own.

  bool has_gpus() const { return room.gpu > 0; }
};

// From the maker's data sheet. Throws bad_input for a name that it does not know.
Machine named_machine(const std::string& name, Precision precision);
// Takes about two seconds.
Machine measure_machine(const Job& job);

// With its swap, and within the limit of the process's cgroup.
std::uint64_t host_memory();

}  // namespace lockstep::plan
