#include "api/follow/follower.h"

#include <filesystem>

#include "api/follow/first_files.h"
#include "base/log.h"
#include "base/printable.h"
#include "data/files/unicode.h"
#include "data/loading/load.h"

namespace lockstep::follow {
namespace {

// Each is an open file in the coordinator and in every worker.
constexpr std::size_t kSegmentsAtOnce = 64;

std::string digest_of(const Samples& samples) { return std::filesystem::path(samples.locator()).stem(); }

}  // namespace

Follower::Follower(Job job, const Dataset& dataset, std::vector<Arrival> arrivals)
    : job_(std::move(job)),
      schema_(dataset.schema),
      first_samples_(dataset.train),
      arrivals_(std::move(arrivals)) {
  if (arrivals_[0].digest != dataset.train_digest.hex()) throw changed_since_learnt(arrivals_[0]);
  for (std::size_t arrival = 0; arrival < arrivals_.size(); ++arrival) count(arrival);
}

void Follower::count(std::size_t arrival) {
  watch_.note(arrivals_[arrival]);
  const std::uint64_t samples = arrivals_[arrival].samples;
  if (samples == 0) return;
  segments_.push_back({"", samples, steps_,
                       segments_.empty() ? 0 : segments_.back().samples_before + segments_.back().count});
  arrival_of_.push_back(arrival);
  steps_ += ceil_div(samples, job_.train.batch);
}

std::vector<Segment> Follower::segments_from(std::uint64_t step) {
  std::unique_lock lock(mutex_);
  if (step > steps_)
    throw bad_input({job_.data.replay.value_or("")},
                    "the record of arrivals ends before the step that the job is at");
  const auto first = std::prev(std::ranges::upper_bound(segments_, step, {}, &Segment::first_step));
  std::vector<Segment> chosen(first,
                              first + std::min<std::ptrdiff_t>(segments_.end() - first, kSegmentsAtOnce));
  const std::size_t place = in_training_ = static_cast<std::size_t>(first - segments_.begin());
  open_.erase(open_.begin(), open_.lower_bound(place));
  if (step == steps_) return chosen;
  lock.unlock();
  for (std::size_t i = 0; i < chosen.size(); ++i) chosen[i].samples = samples_of(place + i)->locator();
  return chosen;
}

std::shared_ptr<const Samples> Follower::samples_of(std::size_t segment) {
  if (segment == 0) return first_samples_;
  std::unique_lock lock(mutex_);
  if (const auto found = open_.find(segment); found != open_.end()) return found->second;
  const Arrival arrival = arrivals_[arrival_of_[segment]];
  lock.unlock();
  const std::shared_ptr<const Samples> samples =
      data::loading::load_more(schema_, job_.data, arrival.files.at(0).path);
  if (digest_of(*samples) != arrival.digest) throw changed_since_learnt(arrival);
  lock.lock();
  return open_[segment] = samples;
}

std::uint64_t Follower::samples_before(std::uint64_t step) const {
  const std::scoped_lock lock(mutex_);
  return BatchSchedule(job_.train, 0, segments_).samples_before(step);
}

std::uint64_t Follower::files_learnt_before(std::uint64_t step) const {
  const std::scoped_lock lock(mutex_);
  std::uint64_t files = 0;
  for (std::size_t at = 0; at < segments_.size() && segments_[at].first_step < step; ++at)
    files += arrivals_[arrival_of_[at]].files.size();
  return files;
}

std::uint64_t Follower::files_set_aside() const {
  const std::scoped_lock lock(mutex_);
  std::set<std::string> paths;
  for (const Arrival& arrival : arrivals_) {
    if (arrival.files.empty()) continue;
    paths.erase(arrival.files[0].path);
    if (arrival.samples == 0) paths.insert(arrival.files[0].path);
  }
  return paths.size();
}

void Follower::begin_record() const { write_arrivals(job_.data.replay.value_or(""), arrivals_); }

void Follower::watch() {
  watcher_.emplace([this] {
    const auto began = std::chrono::steady_clock::now();
    try {
      const std::vector<PartFile> files = watch_.look();
      // A long listing is made more seldom.
      const auto rest = std::chrono::milliseconds(250) + 4 * (std::chrono::steady_clock::now() - began);
      take_up(files);
      last_fault_.clear();
      return rest;
    } catch (...) {
      const std::string fault = in_words(current_error());
      if (std::exchange(last_fault_, fault) != fault)
        log_line(printable("warning: " + fault + "; trying again"));
      return Repeater::Rest(std::chrono::seconds(1));
    }
  });
}

void Follower::take_up(const std::vector<PartFile>& files) {
  for (const PartFile& file : files) {
    if (const std::scoped_lock lock(mutex_); segments_.size() >= in_training_ + 2 * kSegmentsAtOnce ||
                                             (job_.train.steps > 0 && steps_ >= job_.train.steps) ||
                                             is_stopping_)
      return;
    std::shared_ptr<const Samples> samples;
    Arrival arrival;
    try {
      if (!data::files::is_utf8(file.path)) throw bad_input({file.path}, "its name is not UTF-8");
      samples = data::loading::load_more(schema_, job_.data, file.path);
      arrival = {{file}, samples->size(), digest_of(*samples)};
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::kBadInput) throw;
      arrival = set_aside(file, error);
    }
    record(std::move(arrival), samples);
  }
}

void Follower::record(Arrival arrival, const std::shared_ptr<const Samples>& samples) {
  std::unique_lock lock(mutex_);
  arrivals_.push_back(std::move(arrival));
  lock.unlock();
  try {
    write_arrivals(job_.data.replay.value_or(""), arrivals_, arrivals_.size() - 1);
  } catch (const Error&) {
    lock.lock();
    arrivals_.pop_back();
    throw;
  }
  lock.lock();
  if (samples) open_[segments_.size()] = samples;
  count(arrivals_.size() - 1);
}

void Follower::stop(std::uint64_t step) {
  is_stopping_ = true;
  watcher_.reset();
  if (step > 0 && arrivals_.back().stopped_at != step) record({.stopped_at = step}, nullptr);
}

}  // namespace lockstep::follow
