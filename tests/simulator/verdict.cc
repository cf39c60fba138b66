#include "tests/simulator/verdict.h"

#include "base/error.h"
#include "devices/thread_pool.h"

namespace lockstep::sim {

void Findings::note(const char* kind, const std::string& line) {
  count(kind);
  scheduler_.narrate(line);
}

void Findings::violate(const std::string& promise) {
  scheduler_.narrate("VIOLATION " + promise);
  if (violation_.empty()) violation_ = promise;
}

Verdict Findings::verdict() const {
  Verdict verdict{violation_, scheduler_.trace(), counts_};
  verdict.counts["events"] = scheduler_.events();
  return verdict;
}

Verdict judged(const std::function<Verdict()>& simulation) {
  Verdict verdict;
  try {
    ThreadPool(1).run([&] { verdict = simulation(); });
  } catch (...) {
    verdict.violation = current_error().cause();
  }
  return verdict;
}

}  // namespace lockstep::sim
