#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "coordinator/job/processor.h"
#include "coordinator/queue/records.h"

// Which job each worker should serve. Nothing is taken from a job that can train.
namespace lockstep::queue {

struct Offer {
  std::string worker;
  std::string device;
  Processor processor;
  std::uint64_t job = 0;  // That it serves; 0 if it is idle.
  bool leaving = false;   // It is being let go from that job, and will be idle after.
};

struct Demand {
  std::uint64_t job = 0;
  const Requirements* needs = nullptr;
  const std::map<std::string, std::string>* refusals = nullptr;  // By worker: why it cannot serve this job.
};

struct Decisions {
  std::vector<std::pair<std::string, std::uint64_t>> grants;  // A worker, and its new job.
  std::vector<std::string> releases;
};

// Each job in turn takes idle workers, up to what it wants, if that gives it the least that it needs. One
// that must wait keeps them idle, so that smaller jobs cannot starve it, unless the cluster is too small for
// it anyway. Those of `offers` that came last are let go first.
Decisions schedule(std::span<const Demand> in_order, std::vector<Offer> offers);

// Empty if the job has the workers that it needs. `ahead` counts the waiting jobs before it.
std::string why_waiting(const Demand& demand, std::span<const Offer> offers, std::size_t ahead);

// Whether the cluster has enough workers of its kind, and refusals have left it too few.
bool refused_by_too_many(const Demand& demand, std::span<const Offer> offers);

}  // namespace lockstep::queue
