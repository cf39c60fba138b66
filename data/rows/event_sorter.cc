#include "data/rows/event_sorter.h"

#include <algorithm>
#include <array>
#include <queue>

#include "base/error.h"

namespace lockstep::data::rows {
namespace {

// What an event sorts by, and where it is.
using SortKey = std::pair<std::array<std::uint64_t, 3>, std::size_t>;

SortKey sort_key(const std::uint64_t* event, std::size_t place) {
  return {{event[0], event[1], event[2]}, place};
}

}  // namespace

class EventSorter::RunReader {
 public:
  RunReader(const files::File& file, std::uint64_t first, std::uint64_t end, std::size_t words_at_once)
      : file_(&file), next_(first), end_(end), words_at_once_(words_at_once) {}

  // Empty at the end. It lasts until the next call.
  std::span<const std::uint64_t> take(std::size_t width) {
    if (taken_ == words_.size()) {
      words_.resize(std::min<std::uint64_t>(words_at_once_, end_ - next_));
      const std::size_t bytes = std::span(words_).size_bytes();
      require(file_->read(next_ * sizeof(std::uint64_t), words_.data(), bytes) == bytes,
              "sorted events can be read back");
      next_ += words_.size();
      taken_ = 0;
    }
    return words_.empty() ? std::span<const std::uint64_t>()
                          : std::span(words_).subspan(std::exchange(taken_, taken_ + width), width);
  }

 private:
  const files::File* file_;
  std::uint64_t next_;
  std::uint64_t end_;
  std::size_t words_at_once_;
  std::vector<std::uint64_t> words_;
  std::size_t taken_ = 0;
};

void EventSorter::add(std::span<const std::uint64_t> event) {
  if (!folder_.empty() && run_.size() + width_ > run_words_) spill_run();
  run_.insert(run_.end(), event.begin(), event.end());
}

void EventSorter::sort_run() {
  std::vector<SortKey> keys(run_.size() / width_);
  for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = sort_key(&run_[i * width_], i * width_);
  std::ranges::sort(keys);
  std::vector<std::uint64_t> sorted(run_.size());
  for (std::size_t i = 0; i < keys.size(); ++i)
    std::copy_n(&run_[keys[i].second], width_, &sorted[i * width_]);
  run_ = std::move(sorted);
}

void EventSorter::spill_run() {
  sort_run();
  if (!file_) file_.emplace(files::File::create_aside(folder_));
  file_->write(run_starts_.back() * sizeof(std::uint64_t), run_.data(), std::span(run_).size_bytes());
  run_starts_.push_back(run_starts_.back() + run_.size());
  run_.clear();
}

void EventSorter::drain(const std::function<void(std::span<const std::uint64_t>)>& take) {
  if (!file_) {
    sort_run();
    for (std::size_t first = 0; first < run_.size(); first += width_)
      take(std::span(run_).subspan(first, width_));
    return;
  }
  const files::File& file = *file_;
  spill_run();
  run_ = {};
  // Together, the runs' buffers take as much memory as one run did.
  const std::size_t runs = run_starts_.size() - 1;
  const std::size_t words_at_once = std::max<std::size_t>(run_words_ / runs / width_, 1) * width_;
  std::vector<RunReader> readers;
  readers.reserve(runs);
  std::vector<std::span<const std::uint64_t>> heads(runs);
  std::priority_queue<SortKey, std::vector<SortKey>, std::greater<>> order;
  const auto advance = [&](std::size_t run) {
    heads[run] = readers[run].take(width_);
    if (!heads[run].empty()) order.push(sort_key(heads[run].data(), run));
  };
  for (std::size_t run = 0; run < runs; ++run) {
    readers.emplace_back(file, run_starts_[run], run_starts_[run + 1], words_at_once);
    advance(run);
  }
  while (!order.empty()) {
    const std::size_t run = order.top().second;
    order.pop();
    take(heads[run]);
    advance(run);
  }
}

}  // namespace lockstep::data::rows
