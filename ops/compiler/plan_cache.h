#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

namespace lockstep {

// Compiled plans of any type, by key. Safe from any thread. Beyond its capacity it lets go of those that
// were used longest ago, and each then lives for as long as a caller holds it.
class PlanCache {
 public:
  static constexpr std::size_t kDefaultCapacity = 256;

  struct Counts {
    std::size_t plans = 0;
    std::uint64_t hits = 0;
    std::uint64_t compiles = 0;
    std::uint64_t evictions = 0;
  };

  explicit PlanCache(std::size_t capacity = kDefaultCapacity) : capacity_(capacity) {}
  // The process's.
  static PlanCache& shared();

  // `compile` returns a shared_ptr to a Plan, and a key is only ever used with one type. The first to ask for
  // a key compiles, with no lock held, and the others wait for its plan or its exception. A failure is not
  // kept. `compile` may ask for other keys, but not for its own.
  template <class Plan, class Compile>
  std::shared_ptr<const Plan> get(std::string_view key, const Compile& compile) {
    return std::static_pointer_cast<const Plan>(find(key, std::cref(compile)));
  }

  void set_capacity(std::size_t capacity);
  // Lets go of the plans whose keys start so.
  void forget(std::string_view prefix);
  Counts counts() const;

 private:
  using AnyPlan = std::shared_ptr<const void>;
  struct Entry {
    std::string key;
    AnyPlan plan;
  };
  using Entries = std::list<Entry>;

  AnyPlan find(std::string_view key, const std::function<AnyPlan()>& compile);
  // These move entries to `dropped`, which the caller destroys once it has unlocked.
  void drop(Entries::iterator entry, Entries& dropped);
  void trim(Entries& dropped);

  mutable std::mutex mutex_;
  std::size_t capacity_;
  Entries entries_;  // The latest used comes first.
  std::unordered_map<std::string_view, Entries::iterator> places_;
  // The keys are views of the compiling callers' own.
  std::unordered_map<std::string_view, std::shared_future<AnyPlan>> compiling_;
  Counts counts_;
};

}  // namespace lockstep
