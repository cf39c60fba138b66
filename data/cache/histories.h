#pragma once

#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "data/cache/history_file.h"
#include "data/rows/event_sorter.h"
#include "data/rows/rows.h"
#include "data/schema/columns.h"

// From the rows of an event log to each user's history.
namespace lockstep::data::cache {

inline constexpr std::size_t kMaxEventsOfUser = std::size_t{1} << 22U;

// One user's events, in order.
class History {
 public:
  std::uint64_t user() const { return words_[rows::EventSorter::kUser]; }
  std::size_t size() const { return parts.size(); }
  std::uint64_t item(std::size_t event) const {
    return words_[event * width_ + rows::EventSorter::kFirstCell];
  }

  // Writes the events of this part and of those before it. Returns the place among them of each of its own.
  std::vector<std::size_t> write(HistoryWriter& writer, rows::Part part) const;

  std::vector<rows::Part> parts;

 private:
  friend class EventGrouper;

  std::size_t width_ = 0;
  std::optional<std::uint64_t> gap_seed_;  // If the last bag is the time since the event before.
  std::vector<std::uint64_t> words_;
};

class EventGrouper {
 public:
  // Without a folder, it keeps all in memory.
  EventGrouper(const Schema& schema, const std::string& folder);

  // `columns` are those that the rows were read with. Without a time, events keep the order of the calls.
  void add(const rows::RowBlock& block, std::span<const schema::Column> columns);
  // Hands over each user's history, in the order of their ids. `source` is for a user who has too many
  // events.
  void each_user(const Origin& source, const std::function<void(History&)>& take);

 private:
  const Schema& schema_;
  std::size_t width_;
  rows::EventSorter sorter_;
  std::uint64_t rows_ = 0;
};

// A sample for each user: with Targets::kNone of all their events, and with kLast, of those who have two.
void write_whole_histories(EventGrouper& events, const Origin& source, HistoryWriter::Targets targets,
                           HistoryWriter& writer);

}  // namespace lockstep::data::cache
