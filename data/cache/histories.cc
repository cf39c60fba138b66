#include "data/cache/histories.h"

#include <fmt/format.h>

#include <cmath>

#include "base/text.h"
#include "data/rows/sequences.h"
#include "data/values/cells.h"

namespace lockstep::data::cache {
namespace {

using rows::EventSorter;

constexpr unsigned kPartBits = 2;  // They lie below an event's row.

}  // namespace

std::vector<std::size_t> History::write(HistoryWriter& writer, rows::Part part) const {
  std::vector<std::size_t> own;
  if (std::ranges::count(parts, part) == 0) return own;
  writer.begin_user(user());
  std::vector<std::uint64_t> ids;
  const std::uint64_t* before = nullptr;
  for (std::size_t event = 0, written = 0; event < size(); ++event) {
    if (parts[event] > part) continue;
    const std::uint64_t* words = &words_[event * width_];
    ids.assign(words + EventSorter::kFirstCell, words + width_);
    if (gap_seed_) {
      const double gap = before == nullptr
                             ? NAN
                             : static_cast<double>(words[EventSorter::kTime] - before[EventSorter::kTime]);
      ids.push_back(rows::id_of_time_span(gap, *gap_seed_));
    }
    writer.add_event(ids);
    if (parts[event] == part) own.push_back(written);
    ++written;
    before = words;
  }
  return own;
}

EventGrouper::EventGrouper(const Schema& schema, const std::string& folder)
    : schema_(schema),
      width_(EventSorter::kFirstCell + schema.bags.size() -
             (schema.bags.back().items == ItemKind::kTimes ? 1 : 0)),
      sorter_(width_, folder) {}

void EventGrouper::add(const rows::RowBlock& block, std::span<const schema::Column> columns) {
  struct Cell {
    std::size_t slot = 0;
    std::optional<std::uint64_t> seed;  // Of a number.
  };
  std::vector<Cell> cells;
  for (const BagColumn& bag : std::span(schema_.bags).first(width_ - EventSorter::kFirstCell)) {
    const bool is_number = bag.items == ItemKind::kNumbers;
    cells.push_back(
        {schema::slot_of(bag.name, is_number ? schema::ColumnRole::kNumber : schema::ColumnRole::kCategory,
                         columns),
         is_number ? std::optional(values::column_seed(bag.name, schema_.rule)) : std::nullopt});
  }
  const std::size_t user = schema::slot_of(schema_.categories[0], schema::ColumnRole::kCategory, columns);
  std::vector<std::uint64_t> event;
  for (std::size_t row = 0; row < block.size; ++row) {
    const std::uint64_t* ids = &block.ids[row * (block.ids.size() / block.size)];
    const double* numbers = block.numbers.data() + row * (block.numbers.size() / block.size);
    const rows::Part part = block.parts.empty() ? rows::Part::kTrain : block.parts[row];
    event = {ids[user], block.times.empty() ? 0 : rows::time_rank(block.times[row]),
             rows_++ << kPartBits | static_cast<unsigned>(part)};
    for (const auto& [slot, seed] : cells)
      event.push_back(seed ? rows::id_of_number(numbers[slot], *seed) : ids[slot]);
    sorter_.add(event);
  }
}

void EventGrouper::each_user(const Origin& source, const std::function<void(History&)>& take) {
  History history;
  history.width_ = width_;
  if (const BagColumn& last = schema_.bags.back(); last.items == ItemKind::kTimes)
    history.gap_seed_ = values::column_seed(last.name, schema_.rule);
  sorter_.drain([&](std::span<const std::uint64_t> event) {
    if (history.size() > 0 && history.user() != event[EventSorter::kUser]) {
      take(history);
      history.parts.clear();
      history.words_.clear();
    }
    if (history.size() == kMaxEventsOfUser) {
      throw bad_input(source,
                      fmt::format("one user in column {} has more than {} events, which is the limit",
                                  quoted_text(schema_.categories[0]), with_commas(kMaxEventsOfUser)),
                      "check data.events, or leave out the rows of guests and robots");
    }
    history.parts.push_back(static_cast<rows::Part>(event[EventSorter::kRow] % (1U << kPartBits)));
    history.words_.insert(history.words_.end(), event.begin(), event.end());
  });
  if (history.size() > 0) take(history);
}

void write_whole_histories(EventGrouper& events, const Origin& source, HistoryWriter::Targets targets,
                           HistoryWriter& writer) {
  events.each_user(source, [&](const History& history) {
    if (targets == HistoryWriter::Targets::kLast && history.size() < 2) return;
    writer.add_sample(history.write(writer, rows::Part::kTrain).size());
  });
  if (writer.samples() == 0 && targets == HistoryWriter::Targets::kLast)
    throw bad_input(source, "no user has two events, so there is no next item to predict");
}

}  // namespace lockstep::data::cache
