#include "api/export/export_series.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "api/export/export_watch.h"
#include "api/export/export_writer.h"
#include "api/output/export_folder.h"
#include "base/log.h"
#include "base/printable.h"

namespace lockstep::exports {
namespace {

constexpr std::size_t kNumberDigits = 8;
constexpr std::string_view kWholeEnding = "-whole";

// Those that are named as a series' are, the oldest first.
std::vector<std::string> series_in(const std::string& folder) {
  std::vector<std::string> paths;
  for (const std::string& name : storage::real_files().list(folder)) {
    if (name.find_first_not_of("0123456789") == kNumberDigits &&
        name.substr(kNumberDigits).starts_with("-step-"))
      paths.push_back(fmt::format("{}/{}", folder, name));
  }
  return paths;
}

std::uint64_t bytes_of_export(const std::string& folder) {
  std::uint64_t bytes = 0;
  for (const storage::Entry& entry : storage::entries_of(folder)) bytes += entry.size;
  return bytes;
}

// A crash may have left only its draft.
void remove_from_series(const std::string& folder) {
  if (!output::holds_an_export(folder)) output::ExportDraft{folder};
  output::remove_export(folder);
  storage::real_files().remove_if_empty(folder);
}

void warn_if_it_fails(const std::function<void()>& work) {
  try {
    work();
  } catch (...) {
    log_line(printable("warning: no export was written: " + in_words(current_error())));
  }
}

}  // namespace

ExportSeries::ExportSeries(std::string folder, std::string category_texts, std::optional<char> decimal)
    : folder_(std::move(folder)), category_texts_(std::move(category_texts)), decimal_(decimal) {}

ExportSeries::Step ExportSeries::open(const checkpoint::Checkpoint& checkpoint) const {
  Step step{model_of(storage::real_files(), checkpoint), checkpoint.progress.step};
  if (decimal_ == ',') step.model.spec.schema.decimal = decimal_;
  return step;
}

void ExportSeries::add(const checkpoint::Checkpoint& checkpoint) {
  if (writer_.valid()) writer_.get();
  write(open(checkpoint));
}

void ExportSeries::add_soon(const checkpoint::Checkpoint& checkpoint) {
  if (writer_.valid()) writer_.get();
  warn_if_it_fails([&] {
    writer_ = std::async(std::launch::async,
                         [this, step = open(checkpoint)] { warn_if_it_fails([&] { write(step); }); });
  });
}

void ExportSeries::take_stock() {
  ExportWatch watch(folder_, std::nullopt, [](const Error& error) { log_debug(error.what()); });
  watch.look();
  last_ = watch.latest();
  for (const std::string& path : series_in(folder_)) {
    next_number_ = std::stoull(path.substr(folder_.size() + 1, kNumberDigits)) + 1;
    ++deltas_;
    delta_bytes_ += bytes_of_export(path);
    if (path.ends_with(kWholeEnding))
      std::tie(whole_bytes_, delta_bytes_, deltas_) = std::tuple(bytes_of_export(path), 0, 0);
  }
}

void ExportSeries::write(Step step) {
  // Small models would otherwise have few deltas, and a server that starts has to read them all.
  constexpr std::uint64_t kFewestDeltas = 32;
  constexpr std::uint64_t kMostDeltas = 1000;
  // It stays false if this fails, since the export may have appeared all the same.
  if (!std::exchange(knows_folder_, false)) take_stock();
  Version version = Version::of(std::move(step.model), category_texts_);
  if (!last_ || last_->checksum != version.checksum) {
    const bool is_whole =
        !last_ || deltas_ >= kMostDeltas || (deltas_ >= kFewestDeltas && delta_bytes_ > whole_bytes_);
    const std::string path = fmt::format("{}/{:0{}}-step-{}{}", folder_, next_number_++, kNumberDigits,
                                         step.number, is_whole ? kWholeEnding : "");
    if (last_ && !is_whole) {
      write_delta(*last_, version, path);
      ++deltas_;
      delta_bytes_ += bytes_of_export(path);
    } else {
      write_whole(version, path);
      std::tie(whole_bytes_, delta_bytes_, deltas_) = std::tuple(bytes_of_export(path), 0, 0);
      prune();
    }
  }
  last_ = std::move(version);
  knows_folder_ = true;
}

void ExportSeries::prune() const {
  constexpr int kWholesKept = 2;
  int wholes = 0;
  for (const std::vector<std::string> paths = series_in(folder_);
       const std::string& path : paths | std::views::reverse) {
    if (wholes == kWholesKept) {
      remove_from_series(path);
    } else if (path.ends_with(kWholeEnding) && output::holds_an_export(path)) {
      ++wholes;
    }
  }
}

void ExportSeries::remove(const std::string& folder) {
  const std::vector<std::string> paths = series_in(folder);
  std::ranges::for_each(paths | std::views::reverse, remove_from_series);
  if (!paths.empty()) storage::real_files().remove_if_empty(folder);
}

}  // namespace lockstep::exports
