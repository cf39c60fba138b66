#include "coordinator/queue/scheduler.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "base/text.h"

namespace lockstep::queue {
namespace {

bool is_its_kind(const Requirements& needs, const Offer& offer) {
  return (needs.device.empty() || needs.device == offer.device) &&
         (needs.mixed || offer.processor.matches(needs.processor));
}

// The workers that one job could use together, by their place among the offers.
struct Pool {
  std::size_t size = 0;
  std::vector<std::size_t> held;
  std::vector<std::size_t> idle;
  bool on_gpus = false;
};

// A job keeps one class of arithmetic, so of several it takes the one that it has, or else the best on offer.
// GPUs come first.
Pool best_pool(const Demand& demand, std::span<const Offer> offers) {
  const Requirements& needs = *demand.needs;
  std::map<std::string, Pool> pools;
  for (std::size_t i = 0; i < offers.size(); ++i) {
    const Offer& offer = offers[i];
    if (!is_its_kind(needs, offer) || demand.refusals->contains(offer.worker)) continue;
    Pool& pool = pools[needs.mixed ? std::string() : offer.processor.class_of(Precision{needs.precision})];
    ++pool.size;
    pool.on_gpus = pool.on_gpus || offer.device == "cuda";
    if (offer.job == demand.job && !offer.leaving) pool.held.push_back(i);
    if (offer.job == 0) pool.idle.push_back(i);
  }
  if (pools.empty()) return {};
  Pool best = std::ranges::max(pools | std::views::values, {}, [&](const Pool& pool) {
    return std::tuple(pool.held.size(), pool.idle.size() >= least_workers(needs),
                      pool.size >= least_workers(needs), pool.on_gpus, pool.idle.size(), pool.size);
  });
  std::ranges::stable_partition(best.idle, [&](std::size_t i) { return offers[i].device == "cuda"; });
  return best;
}

std::string kind_of(const Requirements& needs) {
  if (!needs.mixed && Precision{needs.precision} != Precision::kFp32 && Processor::binds(needs.processor))
    return " with the processor that it has run on, " + needs.processor;
  return needs.device.empty() ? "" : " with the device " + needs.device;
}

}  // namespace

Decisions schedule(std::span<const Demand> in_order, std::vector<Offer> offers) {
  constexpr std::uint64_t kKeptIdle = UINT64_MAX;
  Decisions decisions;
  std::set<std::uint64_t> served;
  for (const Offer& offer : offers) served.insert(offer.job);
  auto idle = static_cast<std::size_t>(std::ranges::count(offers, 0, &Offer::job));
  bool one_waits = false;

  for (const Demand& demand : in_order) {
    if (idle == 0 && one_waits && !served.contains(demand.job)) continue;
    Pool pool = best_pool(demand, offers);
    const std::uint64_t wanted = demand.needs->workers;
    const bool can_train = pool.held.size() + pool.idle.size() >= least_workers(*demand.needs);
    // Two jobs that each held too few could otherwise wait for each other for ever.
    pool.held.resize(!can_train && one_waits ? 0 : std::min<std::size_t>(pool.held.size(), wanted));
    for (std::size_t i = 0; i < offers.size(); ++i) {
      if (offers[i].job == demand.job && !offers[i].leaving && !std::ranges::binary_search(pool.held, i))
        decisions.releases.push_back(offers[i].worker);
    }
    if (!can_train && pool.size < least_workers(*demand.needs)) continue;
    one_waits = one_waits || !can_train;
    pool.idle.resize(std::min<std::size_t>(pool.idle.size(), wanted - pool.held.size()));
    for (const std::size_t i : pool.idle) {
      offers[i].job = can_train ? demand.job : kKeptIdle;
      if (can_train) decisions.grants.emplace_back(offers[i].worker, demand.job);
      --idle;
    }
  }
  return decisions;
}

std::string why_waiting(const Demand& demand, std::span<const Offer> offers, std::size_t ahead) {
  const Pool pool = best_pool(demand, offers);
  const std::uint64_t least = least_workers(*demand.needs);
  if (pool.held.size() >= least) return "";
  if (offers.empty()) return "the cluster has no workers";
  const std::string needs = fmt::format("it needs {}{}", counted(least, "worker"), kind_of(*demand.needs));
  if (pool.size < least) {
    const auto& refusals = *demand.refusals;
    return fmt::format("{}, and the cluster has {}{}", needs, pool.size,
                       refusals.empty() ? ""
                                        : fmt::format(" that can serve it; {}: {}", refusals.begin()->first,
                                                      refusals.begin()->second));
  }
  const std::string behind = ahead == 0 ? "" : "it waits behind " + counted(ahead, "job");
  const std::size_t busy = pool.size - pool.held.size() - pool.idle.size();
  if (pool.size - busy >= least) return ahead == 0 ? "it is about to start" : behind;
  return fmt::format("{}, and {} of {} {}{}{}", needs, busy, pool.size,
                     busy == 1 ? "is serving another job" : "are serving other jobs", ahead == 0 ? "" : "; ",
                     behind);
}

bool refused_by_too_many(const Demand& demand, std::span<const Offer> offers) {
  const std::map<std::string, std::string> none;
  const std::uint64_t least = least_workers(*demand.needs);
  return best_pool(demand, offers).size < least &&
         best_pool({demand.job, demand.needs, &none}, offers).size >= least;
}

}  // namespace lockstep::queue
