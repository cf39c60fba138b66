#include "api/server/server_metrics.h"

#include <algorithm>

#include "base/version.h"
#include "coordinator/web/exposition.h"

namespace lockstep::server {

void ServerMetrics::add_refusal(unsigned status) {
  const std::scoped_lock lock(mutex_);
  ++by_status_[status];
}

void ServerMetrics::add_answer(std::size_t rows, std::span<const evaluation::UnseenIds::Count> ids,
                               std::chrono::duration<double> took) {
  constexpr std::uint64_t kIdsInAWindow = 10'000;
  const std::scoped_lock lock(mutex_);
  ++by_status_[200];
  rows_ += rows;
  ++by_time_.at(static_cast<std::size_t>(std::ranges::lower_bound(kBounds, took.count()) - kBounds.begin()));
  seconds_ += took.count();
  for (const evaluation::UnseenIds::Count& count : ids) {
    if (count.ids == 0) continue;
    auto found = columns_.find(count.column);
    if (found == columns_.end()) found = columns_.emplace(count.column, Column()).first;
    Column& column = found->second;
    if (column.all.ids - column.at_window.ids >= kIdsInAWindow)
      column.at_last_window = std::exchange(column.at_window, column.all);
    column.all.ids += count.ids;
    column.all.unseen += count.unseen;
  }
}

std::string ServerMetrics::text(const std::string& name, const LiveModel::Status& model) const {
  using web::label;
  web::Exposition out;
  const auto add = [&](const char* family, const char* help, const Json& value) {
    out.family(family, help);
    out.sample({}, value);
  };
  out.family("serve_model_info", "The version that answers.");
  out.sample({label("model", name), label("version", model.versions.back()), label("build", build_name())},
             1);
  add("serve_version_time_seconds", "When it began to, in Unix time.", model.changed_at);
  add("serve_version_changes_total", "Changes of version.", model.changes);
  add("serve_refused_exports_total", "Exports and deltas that were damaged, or came after a gap.",
      model.refusals);
  add("serve_rolled_back", "1 while a rollback holds newer versions back.", model.is_held ? 1 : 0);

  const std::scoped_lock lock(mutex_);
  out.family("serve_requests_total",
             "Inferences that were answered, and all requests that were refused, by HTTP status.");
  for (const auto& [status, count] : by_status_) out.sample({label("code", status)}, count);
  add("serve_rows_total", "Rows in the requests that were answered.", rows_);
  out.histogram("serve_request_seconds", "From the last byte of a request to its answer.", kBounds, by_time_,
                seconds_);
  const auto add_columns = [&](const char* family, const char* help, const auto& value_of) {
    out.family(family, help);
    for (const auto& [column, tallies] : columns_) out.sample({label("column", column)}, value_of(tallies));
  };
  add_columns("serve_ids_total", "Ids in requests.", [](const Column& column) { return column.all.ids; });
  add_columns("serve_unseen_ids_total", "Those that had no row in the model.",
              [](const Column& column) { return column.all.unseen; });
  add_columns("serve_unseen_share", "Their share of the last 10,000 to 20,000.", [](const Column& column) {
    return static_cast<double>(column.all.unseen - column.at_last_window.unseen) /
           static_cast<double>(column.all.ids - column.at_last_window.ids);
  });
  return out.text();
}

}  // namespace lockstep::server
