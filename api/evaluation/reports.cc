#include "api/evaluation/reports.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "api/evaluation/unseen_ids.h"
#include "base/text.h"

namespace lockstep::evaluation {

Json as_json(const Metrics& metrics) {
  Json object = {{"samples", metrics.samples}};
  for (const auto& [name, value] : metrics.by_name()) object[name] = value;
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
  const std::map<std::string, std::string> titles = {{"auc", "AUC"},
                                                     {"rmse", "RMSE"},
                                                     {"group_auc", "group AUC"},
                                                     {"ndcg", "NDCG"},
                                                     {"ndcg_at_10", "NDCG@10"}};
  std::vector<std::string> parts;
  for (const auto& [name, value] : metrics) {
    if (name != "baseline_loss") {
      parts.push_back(fmt::format("{} {:.4f}", titles.contains(name) ? titles.at(name) : name, value));
    } else if (metrics[0].first == "loss") {
      parts[0] += fmt::format(" (a constant guess: {:.4f})", value);
    }
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

}  // namespace lockstep::evaluation
