#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "tests/simulator/dice.h"

namespace lockstep::sim {

// The simulated clock, and all that is yet to happen. Events run one at a time, by their moment and then in
// the order that they were scheduled.
class Scheduler {
 public:
  enum class Detail : std::uint8_t { kNothing, kStory, kMessages };

  explicit Scheduler(std::uint64_t seed, Detail detail = Detail::kNothing) : dice_(seed), detail_(detail) {}

  Moment now() const { return now_; }
  Dice& dice() { return dice_; }

  void after(Duration delay, Task task);
  // False if nothing is left.
  bool run_next();
  // Drops what has not run, while all that it refers to still lives.
  void clear();

  // The trace is a hash of every event's moment and all that is recorded, so two runs with one trace did the
  // same things.
  std::uint64_t trace() const { return trace_; }
  void record(std::uint64_t value) { trace_ = scatter(trace_ ^ value) + 1; }
  std::uint64_t events() const { return events_run_; }

  bool shows(Detail detail) const { return detail <= detail_; }
  // Logs the line with the time, if the story is wanted.
  void narrate(std::string_view line) const;

 private:
  struct Event {
    Moment moment;
    std::uint64_t number = 0;
    Task task;
  };

  static bool later(const Event& a, const Event& b) {
    return a.moment != b.moment ? a.moment > b.moment : a.number > b.number;
  }

  Dice dice_;
  Detail detail_;
  Moment now_;
  std::vector<Event> heap_;
  std::uint64_t events_scheduled_ = 0;
  std::uint64_t events_run_ = 0;
  std::uint64_t trace_ = 0;
};

}  // namespace lockstep::sim
