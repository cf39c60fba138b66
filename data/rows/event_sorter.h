#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/files/file.h"

namespace lockstep::data::rows {

// Groups a log's events by user, in bounded memory: it sorts runs of them, and merges those from a file.
class EventSorter {
 public:
  // An event is `width` words. They sort by their first three, which no two have in common.
  enum Word : std::uint8_t { kUser, kTime, kRow, kFirstCell };

  static constexpr std::size_t kRunWords = std::size_t{1} << 21U;

  // Without a folder, it keeps all in memory.
  EventSorter(std::size_t width, std::string folder, std::size_t run_words = kRunWords)
      : width_(width), folder_(std::move(folder)), run_words_(run_words) {}

  void add(std::span<const std::uint64_t> event);
  // Hands over every event in order, once all have been added.
  void drain(const std::function<void(std::span<const std::uint64_t> event)>& take);

 private:
  class RunReader;

  void sort_run();
  void spill_run();

  std::size_t width_;
  std::string folder_;
  std::size_t run_words_;
  std::vector<std::uint64_t> run_;
  std::optional<files::File> file_;
  std::vector<std::uint64_t> run_starts_{0};  // In words, and then the end of the last.
};

}  // namespace lockstep::data::rows
