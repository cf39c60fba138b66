#include "api/server/served_model.h"

#include <fmt/format.h>

#include "api/output/run_files.h"
#include "base/text.h"
#include "data/schema/columns.h"

namespace lockstep::server {
namespace {

constexpr const char* kPrediction = "prediction";

StoredModel of_columns(StoredModel model, const Origin& source) {
  const Schema& schema = model.spec.schema;
  if (schema.format == InputKind::kTable && schema.context == 0) return model;
  throw bad_input(source, "this model reads no table, so it has no columns for a request to give",
                  schema.format == InputKind::kText ? "use lockstep generate, or export it with --format hf"
                                                    : "use lockstep predict");
}

Json tensor_metadata(const std::string& name, const char* type, std::size_t width = 1) {
  return {{"name", name},
          {"datatype", type},
          {"shape", width == 1 ? Json::array({-1}) : Json::array({-1, width})}};
}

}  // namespace

ServedModel::ServedModel(exports::Version version, const Origin& source)
    : version_(std::move(version.checksum)), predictor_(of_columns(std::move(version.model), source)) {
  if (!predictor_.schema().events) return;
  if (version.category_texts.empty())
    throw bad_input(source, fmt::format("it has no {}, in which the model's items are named",
                                        output::kCategoryTextsFile));
  recommender_.emplace(predictor_, data::cache::CategoryTexts(version.category_texts), source);
}

Json ServedModel::signature() const {
  using data::schema::ColumnRole;
  const Schema& schema = predictor_.schema();
  Json inputs = Json::array();
  for (const data::schema::Column& column : data::schema::model_columns(schema, false)) {
    inputs.push_back(
        column.role == ColumnRole::kVector
            ? tensor_metadata(column.name, "FP32", column.length)
            : tensor_metadata(column.name, column.role == ColumnRole::kNumber ? "FP64" : "BYTES"));
  }
  if (recommends()) {
    return {{"inputs", inputs},
            {"outputs",
             {tensor_metadata("item", "BYTES"), tensor_metadata("score", "FP64"),
              tensor_metadata("user", "BYTES"), tensor_metadata("rank", "FP64")}}};
  }
  // What each value in a row of the prediction is of.
  Json tasks = Json::array();
  for (const LearningTask& task : schema.tasks) {
    Json& entry = tasks.emplace_back(
        Json{{"label", task.label}, {"task", name_of(task.kind)}, {"values", task.scores()}});
    for (const LabelClass& each : task.classes) entry["classes"].push_back(each.name);
  }
  return {{"inputs", inputs},
          {"outputs", Json::array({tensor_metadata(kPrediction, "FP64", output_count(schema))})},
          {"tasks", tasks}};
}

ServedModel::Result ServedModel::answer(const InferenceRequest& request) const {
  return recommends() ? recommend(request) : predict(request);
}

ServedModel::Result ServedModel::predict(const InferenceRequest& request) const {
  const std::size_t width = output_count(predictor_.schema());
  if (request.table.rows * width > kMostValues)
    throw bad_input({}, fmt::format("an answer may have {}, and this model gives {} for each row",
                                    counted(kMostValues, "value"), with_commas(width)));
  evaluation::TablePredictor::Answers answers = of_tables_.predict(request.table);
  std::vector<std::size_t> shape{request.table.rows};
  if (width > 1) shape.push_back(width);
  Result result{.ids = std::move(answers.ids)};
  result.outputs.push_back({kPrediction, std::move(shape), std::move(answers.values)});
  return result;
}

ServedModel::Result ServedModel::recommend(const InferenceRequest& request) const {
  const data::loading::UserHistories users = evaluation::histories_for(predictor_.model(), request.table);
  if (users.samples->size() * std::min(request.top, evaluation::kMaxRecommendations) > kMostValues / 4)
    throw bad_input({}, fmt::format("an answer may have {}", counted(kMostValues / 4, "item")));
  std::vector<std::string> items;
  std::vector<double> scores;
  std::vector<std::string> owners;
  std::vector<double> ranks;
  const auto add = [&](const std::string& user, std::span<const evaluation::Recommender::Item> best) {
    for (std::size_t at = 0; at < best.size(); ++at) {
      items.emplace_back(best[at].text);
      scores.push_back(best[at].score);
      owners.push_back(user);
      ranks.push_back(static_cast<double>(at + 1));
    }
  };
  if (recommender_) recommender_->recommend(users, request.top, add);
  const std::vector shape{items.size()};
  return {{{"item", shape, std::move(items)},
           {"score", shape, std::move(scores)},
           {"user", shape, std::move(owners)},
           {"rank", shape, std::move(ranks)}},
          unseen_.count(read_run(*users.samples, 0, users.samples->size()))};
}

}  // namespace lockstep::server
