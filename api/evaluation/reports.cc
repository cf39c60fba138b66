#include "api/evaluation/reports.h"

#include <fmt/format.h>

#include <map>

#include "api/evaluation/unseen_ids.h"
#include "base/text.h"

namespace lockstep::evaluation {
namespace {

// The task that a metric is of, if any, and its own name.
std::pair<std::optional<std::string>, std::string> parts_of(const std::string& name) {
  constexpr std::string_view kPrefix = "tasks.";
  if (!name.starts_with(kPrefix)) return {std::nullopt, name};
  const std::size_t dot = name.rfind('.');
  return {name.substr(kPrefix.size(), dot - kPrefix.size()), name.substr(dot + 1)};
}

}  // namespace

Json as_json(const std::vector<std::pair<std::string, double>>& metrics) {
  Json object = Json::object();
  for (const auto& [full_name, value] : metrics) {
    const auto [task, name] = parts_of(full_name);
    (task ? object["tasks"][*task] : object)[name] = value;
  }
  return object;
}

Json as_json(const Metrics& metrics) {
  Json object = {{"samples", metrics.samples}};
  object.update(as_json(metrics.by_name()));
  for (const Metrics& own : metrics.tasks) object["tasks"][own.label]["samples"] = own.samples;
  // An ordered object is slow to search, and these names are distinct.
  if (metrics.unseen) object["unseen"] = Json::object_t(metrics.unseen->begin(), metrics.unseen->end());
  return object;
}

std::string as_text(const Metrics& metrics) {
  const std::string unseen = as_percentages(metrics.unseen.value_or(UnseenShares()));
  return counted(metrics.samples, "sample") + ", " + as_text(metrics.by_name()) +
         (unseen.empty() ? "" : "\nunseen ids: " + unseen);
}

std::string as_text(const std::vector<std::pair<std::string, double>>& metrics) {
  const std::map<std::string, std::string> titles = {
      {"auc", "AUC"},   {"rmse", "RMSE"},          {"group_auc", "group AUC"},
      {"ndcg", "NDCG"}, {"ndcg_at_10", "NDCG@10"}, {"hit_rate_at_10", "hit rate@10"},
      {"mrr", "MRR"}};
  std::string text;
  std::optional<std::string> current;
  std::size_t after_loss = std::string::npos;
  for (const auto& [full_name, value] : metrics) {
    const auto [task, name] = parts_of(full_name);
    if (name == "baseline_loss") {
      if (after_loss != std::string::npos)
        text.insert(after_loss, fmt::format(" (a constant guess: {:.4f})", value));
      after_loss = std::string::npos;
      continue;
    }
    const bool opens_task = task && task != std::exchange(current, task);
    text += opens_task ? fmt::format("; {}: ", quoted_text(*task)) : text.empty() ? "" : ", ";
    text += fmt::format("{} {:.4f}", titles.contains(name) ? titles.at(name) : name, value);
    if (name == "loss") after_loss = text.size();
  }
  return text;
}

}  // namespace lockstep::evaluation
