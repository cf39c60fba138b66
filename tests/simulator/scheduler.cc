#include "tests/simulator/scheduler.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.h"

namespace lockstep::sim {

void Scheduler::after(Duration delay, Task task) {
  heap_.push_back({now_ + std::max(delay, Duration(0)), events_scheduled_++, std::move(task)});
  std::push_heap(heap_.begin(), heap_.end(), later);
}

bool Scheduler::run_next() {
  if (heap_.empty()) return false;
  std::pop_heap(heap_.begin(), heap_.end(), later);
  const Event event = std::move(heap_.back());
  heap_.pop_back();
  now_ = event.moment;
  ++events_run_;
  record(event.number);
  record(now_.time_since_epoch().count());
  event.task();
  return true;
}

void Scheduler::clear() {
  // A task's destructor may schedule more.
  while (!heap_.empty()) std::exchange(heap_, {}).clear();
}

void Scheduler::narrate(std::string_view line) const {
  if (shows(Detail::kStory)) log_line(fmt::format("{:11.6f}  {}", seconds(now_.time_since_epoch()), line));
}

}  // namespace lockstep::sim
