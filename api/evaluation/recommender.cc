#include "api/evaluation/recommender.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "api/output/run_files.h"
#include "base/text.h"
#include "data/rows/packing.h"
#include "worker/scoring/item_ranking.h"

namespace lockstep::evaluation {
namespace {

std::string texts_beside(const Schema& schema, const std::string& run) {
  if (!schema.events) {
    throw bad_input({run}, "this model was not trained on an event log, so it has no items to recommend",
                    "score the pairs with predict, or train with data.events");
  }
  const std::string path =
      std::filesystem::path(output::model_path(run)).replace_filename(output::kCategoryTextsFile);
  if (storage::real_files().exists(path)) return path;
  throw bad_input({path}, "there is no such file, and the model's items are named in it",
                  "copy it from the run or the export, with the model");
}

}  // namespace

Recommender::Recommender(const Predictor& predictor, const std::string& run)
    : Recommender(predictor, data::cache::CategoryTexts(texts_beside(predictor.schema(), run)), {run}) {}

Recommender::Recommender(const Predictor& predictor, data::cache::CategoryTexts texts, const Origin& source)
    : predictor_(predictor), texts_(std::move(texts)), items_(items_of(predictor.model())) {
  // A table may also have rows for other columns.
  const auto is_item = [&](std::uint64_t id) { return texts_.find(id).has_value(); };
  items_ = items_.filtered(is_item);
  if (items_.size() == 0)
    throw bad_input(source, fmt::format("its {} belongs to another model", output::kCategoryTextsFile));
}

std::size_t Recommender::limit_to(std::vector<std::uint64_t> ids, const Origin& source) {
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  items_ = items_.filtered([&](std::uint64_t id) { return std::ranges::binary_search(ids, id); });
  if (items_.size() == 0) throw bad_input(source, "the model knows none of these items");
  return ids.size() - items_.size();
}

std::vector<std::uint64_t> Recommender::read_items(const std::string& path) const {
  std::vector<std::uint64_t> all;
  data::loading::stream_rows(
      data::loading::schema_of_items(predictor_.schema(), {path}), {path}, {},
      [](const Samples& rows, std::span<const std::string_view> /*cells*/) {
        const Array<std::uint64_t> ids = read_run(rows, 0, rows.size()).ids;
        return data::rows::packed(std::vector(ids.begin(), ids.end()));
      },
      [&](std::string_view packed) {
        std::vector<std::uint64_t> ids;
        if (!packed.empty()) data::rows::unpack(packed, ids);
        all.insert(all.end(), ids.begin(), ids.end());
      });
  return all;
}

std::uint64_t Recommender::id_of(std::string_view item) const {
  const Schema& schema = predictor_.schema();
  return category_id(schema.bags[0].name, item, schema.rule);
}

void Recommender::recommend(const data::loading::UserHistories& users, std::size_t top,
                            const Take& take) const {
  if (top == 0 || top > kMaxRecommendations)
    throw bad_input({}, fmt::format("a user gets from 1 to {} items, and not {}",
                                    with_commas(kMaxRecommendations), with_commas(top)));
  const auto choose = [&](const Batch& batch) {
    const Array<float> queries = predictor_.score_batch(batch);
    return std::pair(
        batch.ids,
        best_items(items_, packed_matrix(queries.data(), batch.size, items_.rows().width), batch.seen, top));
  };
  predictor_.each_batch(*users.samples, choose, [&](const auto& chosen) {
    const auto& [ids, lists] = chosen;
    for (std::size_t row = 0; row < lists.size(); ++row) {
      std::vector<Item> best;
      for (const ScoredItem& item : lists[row])
        best.push_back({texts_.find(item.id).value_or(data::values::CategoryText()).text, item.score});
      take(users.text_of(ids[row]), best);
    }
  });
}

}  // namespace lockstep::evaluation
