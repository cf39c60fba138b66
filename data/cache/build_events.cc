#include "data/cache/build_events.h"

#include <fmt/format.h>

#include <array>
#include <ranges>
#include <unordered_map>

#include "base/text.h"
#include "data/cache/category_texts.h"
#include "data/cache/histories.h"
#include "data/cache/training_files.h"
#include "data/rows/scan.h"
#include "data/statistics/earlier_schema.h"

namespace lockstep::data::cache {
namespace {

using rows::Part;
using Targets = HistoryWriter::Targets;

void group_rows(rows::Spill& rows, const rows::Partition& partition, std::span<const schema::Column> columns,
                EventGrouper& events, std::optional<Part> part = {}) {
  rows.drain(partition, [&](std::span<const rows::RowBlock> blocks) {
    for (rows::RowBlock block : blocks) {
      if (part) std::ranges::fill(block.parts, *part);
      events.add(block, columns);
    }
  });
}

// What a column adds to each event, beside its item.
std::optional<ItemKind> side_of(const schema::Column& column) {
  if (column.role == schema::ColumnRole::kTime) return ItemKind::kTimes;
  if (column.is_required || !column.is_feature()) return std::nullopt;
  return column.role == schema::ColumnRole::kNumber ? ItemKind::kNumbers : ItemKind::kIds;
}

// Empty for one that is not reported.
const char* role_of(const schema::Column& column, const std::string& item) {
  if (const std::optional<ItemKind> kind = side_of(column))
    return std::array{"category", "number", "time"}[static_cast<std::size_t>(*kind)];
  if (column.role == schema::ColumnRole::kCategory) return column.name == item ? "item" : "user";
  return column.role == schema::ColumnRole::kIgnored ? "ignored" : "";
}

class EventsBuilder {
 public:
  EventsBuilder(const DataSpec& spec, const Schema* earlier, const std::string& folder,
                const ReadProgress& progress)
      : spec_(spec), earlier_(earlier), folder_(folder), progress_(progress) {}

  CacheManifest build() {
    files_ = open_training_files(spec_, earlier_, manifest_);
    if (!files_.front().is_table())
      throw bad_input(spec_.origin_of("data.events.user"),
                      spec_.train[0] + " is no table, so it holds no events");
    const rows::ReadPlan plan{
        declare(), schema::ValueRule(spec_.rule(), spec_.missing), {}, spec_.skip_bad_rows, true};
    choose_training_styles(spec_, earlier_, files_, plan.columns, schema());

    rows::Spill rows(folder_);
    const rows::Survey survey = rows::scan(plan, files_, rows, folder_, progress_);
    expect_rows(rows, survey, spec_.train);
    note_passed_lines(files_, survey, 0, manifest_.notes);
    // Recommendations need the items' texts. Those of users stay out of a run unless the job asks for them.
    manifest_.texts = write_texts(rows, plan.columns, rows.rows(), folder_,
                                  spec_.keep_text ? std::nullopt : std::optional(schema().bags[0].name));
    rows.visit(rows::Partition(), [&](std::span<const rows::RowBlock> blocks) {
      for (const rows::RowBlock& block : blocks) list_items(block, plan.columns);
    });
    rows_ = rows.rows();

    EventGrouper events(schema(), folder_);
    group_rows(rows, rows::Partition::of(spec_, rows), plan.columns, events);
    // Without times, they come after the training files' events, and in this order.
    add_files(spec_.valid.files, spec_.train.size() + spec_.test.size(), Part::kValid, events);
    add_files(spec_.test, spec_.train.size(), Part::kTest, events);
    write(events);
    if (earlier_ != nullptr) schema() = statistics::continued(*earlier_, schema(), spec_);
    return std::move(manifest_);
  }

 private:
  Schema& schema() { return manifest_.schema; }

  // The bags are the items, then the columns of ids, those of numbers, and the time.
  std::vector<schema::Column> declare() {
    std::vector<schema::Column> columns = schema::declare_columns(spec_, files_, earlier_);
    const auto own_name = [&](const std::optional<std::string>& name) {
      return std::ranges::find(columns, values::name_key(name.value_or("")),
                               [](const schema::Column& column) { return values::name_key(column.name); })
          ->name;
    };
    const std::string item = own_name(spec_.event_item);
    schema().tasks = {{TaskKind::kNextItem}};
    schema().categories = {own_name(spec_.event_user)};
    schema().bags = {{.name = item, .sequence = item}};
    schema().longest = spec_.context;
    if (spec_.time) schema().time = {own_name(spec_.time)};

    manifest_.columns.resize(columns.size());
    for (schema::Column& column : columns) {
      if (std::exchange(column.is_open, false))
        column.left_out_because = "only data.categories and data.numbers add to an event";
      if (const std::optional<ItemKind> kind = side_of(column))
        schema().bags.push_back({.name = column.name, .sequence = item, .items = *kind});
      manifest_.columns[column.shown_at] = {column.name, role_of(column, item), column.left_out_because};
    }
    std::erase_if(manifest_.columns, [](const ColumnReport& column) { return column.role.empty(); });
    std::ranges::stable_sort(schema().bags, {}, &BagColumn::items);
    if (schema().bags.size() > kMaxSequences)
      throw bad_input(spec_.origin_of("data.categories"),
                      fmt::format("an event may have at most {} columns", kMaxSequences));
    return columns;
  }

  void list_items(const rows::RowBlock& block, std::span<const schema::Column> columns) {
    const std::size_t slot = schema::slot_of(schema().bags[0].name, schema::ColumnRole::kCategory, columns);
    for (std::size_t at = slot; at < block.ids.size(); at += block.ids.size() / block.size)
      counts_.try_emplace(block.ids[at]);
  }

  void add_files(const std::vector<std::string>& paths, std::uint64_t first_file, Part part,
                 EventGrouper& events) {
    if (paths.empty()) return;
    const rows::InputFiles input = held_out_input(spec_, schema(), files_.front(), paths);
    rows::Spill rows(folder_);
    const rows::Survey survey = rows::scan(input.plan, input.files, rows, folder_, progress_);
    expect_rows(rows, survey, paths);
    note_passed_lines(input.files, survey, first_file, manifest_.notes);
    group_rows(rows, rows::Partition(), input.plan.columns, events, part);
  }

  // Sets a user's latest events aside, as far as an earlier one is left to predict them from.
  void hold_out_latest(History& history) const {
    const auto hold_out = [&](Part part, std::ptrdiff_t fewest_left) {
      if (std::ranges::count(history.parts, Part::kTrain) > fewest_left)
        *std::find(history.parts.rbegin(), history.parts.rend(), Part::kTrain) = part;
    };
    if (spec_.split == Split::kLast) {
      if (spec_.test.empty()) hold_out(Part::kTest, 1);
      if (spec_.valid.files.empty()) hold_out(Part::kValid, 1);
    } else if (const std::optional<SliceWanted>& slice = spec_.valid.slice;
               slice && rows_ >= slice->fewest_rows && rows_ <= slice->most_rows) {
      hold_out(Part::kValid, 2);
    }
  }

  void write_training(const History& history, HistoryWriter& writer) {
    if (std::ranges::count(history.parts, Part::kTrain) < 2) return;
    const std::size_t count = history.write(writer, Part::kTrain).size();
    const std::size_t step = spec_.in_windows ? spec_.context : 1;
    // The last window is a full one, as are the histories that the model will be asked about.
    for (std::size_t end = (count - 2) % step + 2; end <= count; end += step) writer.add_sample(end);
    for (std::size_t event = 0, seen = 0; event < history.size(); ++event) {
      if (history.parts[event] == Part::kTrain && seen++ > 0) ++counts_[history.item(event)];
    }
  }

  Catalogue catalogue() const {
    Catalogue all{Array<std::uint64_t>::allocate(counts_.size()),
                  Array<std::uint64_t>::allocate(counts_.size())};
    std::ranges::copy(std::views::keys(counts_), all.ids.begin());
    std::ranges::sort(all.ids);
    for (std::size_t i = 0; i < all.ids.size(); ++i) all.total += all.counts[i] = counts_.at(all.ids[i]);
    return all;
  }

  void write(EventGrouper& events) {
    HistoryWriter train(schema(), spec_.in_windows ? Targets::kWindow : Targets::kLast, folder_);
    HistoryWriter valid(schema(), Targets::kLast, folder_);
    HistoryWriter test(schema(), Targets::kLast, folder_);
    std::uint64_t users = 0;
    events.each_user({spec_.train[0]}, [&](History& history) {
      ++users;
      hold_out_latest(history);
      write_training(history, train);
      for (const auto& [part, writer] : {std::pair(Part::kValid, &valid), {Part::kTest, &test}}) {
        for (const std::size_t place : history.write(*writer, part)) {
          if (place > 0) writer->add_sample(place + 1);
        }
      }
    });
    if (train.samples() == 0) {
      throw bad_input(spec_.origin_of("data.events.user"),
                      "no user has two events to train on, so there is no next item to learn",
                      "check data.events and data.split");
    }
    if (counts_.size() < 2)
      throw bad_input(spec_.origin_of("data.events.item"), "every event has the same item",
                      "check data.events");
    manifest_.train = train.publish(catalogue());
    manifest_.valid = held_out(valid, spec_.valid.fraction > 0 || !spec_.valid.files.empty(), "data.valid");
    manifest_.test = held_out(test, spec_.holdout > 0 || !spec_.test.empty(),
                              spec_.test.empty() ? "data.holdout" : "data.test");
    schema().events = {counts_.size(), spec_.in_windows};
    manifest_.distinct_ids = counts_.size();
    for (ColumnReport& column : manifest_.columns)
      column.distinct = column.role == "user" ? users : column.role == "item" ? counts_.size() : 0;
  }

  std::optional<Hash128> held_out(HistoryWriter& writer, bool is_asked_for, const std::string& key) const {
    if (writer.samples() > 0) return writer.publish();
    if (!is_asked_for) return std::nullopt;
    throw bad_input(spec_.origin_of(key),
                    fmt::format("no event of {} has an earlier one of its user to be predicted from", key),
                    R"(use data.split = "last")");
  }

  const DataSpec& spec_;
  const Schema* earlier_;
  const std::string& folder_;
  const ReadProgress& progress_;
  std::vector<formats::FileLayout> files_;
  std::uint64_t rows_ = 0;
  std::unordered_map<std::uint64_t, std::uint64_t> counts_;  // As a Catalogue has them.
  CacheManifest manifest_;
};

}  // namespace

CacheManifest build_events(const DataSpec& spec, const Schema* earlier, const std::string& folder,
                           const ReadProgress& progress) {
  return EventsBuilder(spec, earlier, folder, progress).build();
}

CacheManifest build_events_for_model(const Schema& schema, const std::vector<std::string>& paths,
                                     Labels labels, const std::string& folder, const ReadProgress& progress) {
  rows::InputFiles input = rows::input_for(schema, paths, labels, rows::marks_of_model(schema));
  input.plan.keep_text = labels == Labels::kIgnored;
  rows::Spill rows(folder);
  const rows::Survey survey = rows::scan(input.plan, input.files, rows, folder, progress);
  expect_rows(rows, survey, paths);
  CacheManifest manifest;
  note_passed_lines(input.files, survey, 0, manifest.notes);
  if (input.plan.keep_text)
    manifest.texts = write_texts(rows, input.plan.columns, rows.rows(), folder, schema.categories[0]);

  EventGrouper events(schema, folder);
  group_rows(rows, rows::Partition(), input.plan.columns, events);
  const Targets targets = labels == Labels::kIgnored ? Targets::kNone : Targets::kLast;
  HistoryWriter writer(schema, targets, folder);
  write_whole_histories(events, {paths[0]}, targets, writer);
  manifest.train = writer.publish();
  return manifest;
}

}  // namespace lockstep::data::cache
