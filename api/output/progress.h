#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "actors/runtime.h"

namespace lockstep::output {

// A line that is redrawn on a terminal, and logged now and then anywhere else.
class StatusLine {
 public:
  StatusLine();
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine();

  bool due() const;
  void show(const std::string& before, double fraction, const std::string& after);
  void show(const std::string& text);

 private:
  bool on_terminal_;
  Moment shown_at_;
};

class ReadingDisplay {
 public:
  bool is_slow() const;
  void show(const std::string& path, double fraction);

 private:
  StatusLine line_;
  Moment began_ = std::chrono::steady_clock::now();
};

// Times the steps of a run, and shows the loss, the speed and the time left.
class TrainingMeter {
 public:
  TrainingMeter(std::uint64_t first_step, std::uint64_t total_steps);

  // A generation begins: the time since the last step was no step's.
  void restart(Moment now, std::uint64_t samples);
  void restart(Moment now) { last_moment_ = now; }
  void record(Moment now, std::uint64_t step, std::uint64_t samples, double loss);

  // After warm-up; 0 before any step.
  double step_ms() const;
  double samples_per_s() const;

 private:
  struct Tally {
    double seconds = 0;
    std::uint64_t steps = 0;
    std::uint64_t samples = 0;
    double loss = 0;  // Summed over the steps.
  };

  const Tally& timed() const { return warm_.steps > 0 ? warm_ : all_; }

  StatusLine line_;
  std::uint64_t total_steps_;
  std::uint64_t warm_up_steps_;
  Moment last_moment_;
  std::uint64_t last_samples_ = 0;
  Tally all_;
  Tally warm_;
  Tally since_shown_;
};

// 75 as "1:15", 3700 as "1:01:40".
std::string clock_text(double seconds);

}  // namespace lockstep::output
