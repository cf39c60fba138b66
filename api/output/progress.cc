#include "api/output/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/log.h"
#include "base/text.h"
#include "job/batch_schedule.h"

namespace lockstep::output {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

std::size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

StatusLine::StatusLine() : on_terminal_(shows_status()), shown_at_(Clock::now()) {}

StatusLine::~StatusLine() {
  if (on_terminal_) show_status("");
}

bool StatusLine::due() const { return Clock::now() - shown_at_ >= (on_terminal_ ? 100ms : 5000ms); }

void StatusLine::show(const std::string& before, double fraction, const std::string& after) {
  shown_at_ = Clock::now();
  const std::string percent = fmt::format("{:3.0f}%", std::floor(100 * fraction));
  if (!on_terminal_) return log_line(fmt::format("{} {} {}", before, percent, after));
  // A line that wrapped could not be redrawn.
  const std::size_t columns = terminal_columns() - 1;
  const std::size_t words = before.size() + percent.size() + after.size() + 6;
  const std::size_t width = std::clamp<std::size_t>(columns - std::min(columns, words), 5, 30);
  std::string bar(static_cast<std::size_t>(std::clamp(fraction, 0.0, 1.0) * static_cast<double>(width)), '#');
  bar.resize(width, '.');
  show_status(fmt::format("{} [{}] {}  {}", before, bar, percent, after).substr(0, columns));
}

void StatusLine::show(const std::string& text) {
  shown_at_ = Clock::now();
  on_terminal_ ? show_status(text.substr(0, terminal_columns() - 1)) : log_line(text);
}

bool ReadingDisplay::is_slow() const { return Clock::now() - began_ > 300ms; }

void ReadingDisplay::show(const std::string& path, double fraction) {
  if (line_.due())
    line_.show("reading " + quoted_text(std::filesystem::path(path).filename().string()), fraction, "");
}

TrainingMeter::TrainingMeter(std::uint64_t first_step, std::uint64_t total_steps)
    : total_steps_(total_steps),
      warm_up_steps_(std::clamp<std::uint64_t>((total_steps - first_step) / 8, 1, 20)) {}

void TrainingMeter::restart(Moment now, std::uint64_t samples) {
  last_moment_ = now;
  last_samples_ = samples;
}

void TrainingMeter::record(Moment now, std::uint64_t step, std::uint64_t samples, double loss) {
  const auto add_to = [&](Tally& tally) {
    tally = {tally.seconds + seconds(now - last_moment_), tally.steps + 1,
             tally.samples + samples - last_samples_, tally.loss + loss};
  };
  if (all_.steps >= warm_up_steps_) add_to(warm_);
  add_to(all_);
  add_to(since_shown_);
  restart(now, samples);
  if (!line_.due()) return;
  const Tally recent = std::exchange(since_shown_, {});
  const double mean = recent.loss / static_cast<double>(recent.steps);
  if (total_steps_ == kEndless)
    return line_.show(fmt::format("step {}  loss before learning {:.4f}  {} samples/s", step, mean,
                                  measured(samples_per_s())));
  line_.show(fmt::format("step {}/{}", step, total_steps_),
             static_cast<double>(step) / static_cast<double>(total_steps_),
             fmt::format("loss {:.4f}  {} samples/s  {} left", mean, measured(samples_per_s()),
                         clock_text(static_cast<double>(total_steps_ - step) * step_ms() / 1e3)));
}

double TrainingMeter::step_ms() const {
  return timed().steps == 0 ? 0 : 1e3 * timed().seconds / static_cast<double>(timed().steps);
}

double TrainingMeter::samples_per_s() const {
  return timed().steps == 0 ? 0 : static_cast<double>(timed().samples) / timed().seconds;
}

std::string clock_text(double seconds) {
  const std::int64_t whole = std::llround(std::min(seconds, 1e15));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace lockstep::output
