#include "ops/compiler/plan_cache.h"

#include <utility>

namespace lockstep {

PlanCache& PlanCache::shared() {
  // Never destroyed: plans hold GPU memory, which cannot be freed once the process has begun to exit.
  static auto* const cache = new PlanCache;
  return *cache;
}

PlanCache::AnyPlan PlanCache::find(std::string_view key, const std::function<AnyPlan()>& compile) {
  Entries dropped;
  std::unique_lock lock(mutex_);
  if (const auto place = places_.find(key); place != places_.end()) {
    ++counts_.hits;
    entries_.splice(entries_.begin(), entries_, place->second);
    return entries_.front().plan;
  }
  if (const auto pending = compiling_.find(key); pending != compiling_.end()) {
    ++counts_.hits;
    const std::shared_future<AnyPlan> coming = pending->second;
    lock.unlock();
    return coming.get();
  }

  ++counts_.compiles;
  std::promise<AnyPlan> promise;
  compiling_.emplace(key, promise.get_future());
  lock.unlock();
  Entries fresh;
  try {
    fresh.push_back({std::string(key), compile()});
  } catch (...) {
    lock.lock();
    compiling_.erase(key);
    promise.set_exception(std::current_exception());
    throw;
  }
  AnyPlan plan = fresh.front().plan;
  promise.set_value(plan);
  lock.lock();
  compiling_.erase(key);
  places_.emplace(fresh.front().key, fresh.begin());
  entries_.splice(entries_.begin(), fresh);
  trim(dropped);
  return plan;
}

void PlanCache::drop(Entries::iterator entry, Entries& dropped) {
  places_.erase(entry->key);
  dropped.splice(dropped.end(), entries_, entry);
}

void PlanCache::trim(Entries& dropped) {
  for (; entries_.size() > capacity_; ++counts_.evictions) drop(std::prev(entries_.end()), dropped);
}

void PlanCache::set_capacity(std::size_t capacity) {
  Entries dropped;
  const std::scoped_lock lock(mutex_);
  capacity_ = capacity;
  trim(dropped);
}

void PlanCache::forget(std::string_view prefix) {
  Entries dropped;
  const std::scoped_lock lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (entry->key.starts_with(prefix)) drop(entry, dropped);
  }
}

PlanCache::Counts PlanCache::counts() const {
  const std::scoped_lock lock(mutex_);
  Counts counts = counts_;
  counts.plans = entries_.size();
  return counts;
}

}  // namespace lockstep
