#pragma once

#include "coordinator/job/job_order.h"

namespace lockstep::run {

// Logs what a job's user should know of its events.
class EventLogger {
 public:
  explicit EventLogger(std::uint64_t first_step) : furthest_(first_step) {}

  void hear(const JobEvent& event);

 private:
  void tell(const event::Began& began);
  void tell(const event::Stepped& stepped);
  template <class Event>
  void tell(const Event& event);

  std::uint64_t furthest_;
  bool begun_ = false;
};

}  // namespace lockstep::run
