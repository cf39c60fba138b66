#include <fmt/format.h>

#include "api/evaluation/reports.h"
#include "api/follow/file_watch.h"
#include "api/run/prepared_job.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "ops/graph/shape.h"

namespace lockstep {
namespace {

Json task_as_json(const LearningTask& task) {
  Json object = {{"task", name_of(task.kind)}, {"label", task.label}, {"classes", Json::array()}};
  for (const LabelClass& each : task.classes) {
    if (each.count > 0 || task.kind != TaskKind::kNextByte)
      object["classes"].push_back({{"name", each.name}, {"count", each.count}});
  }
  return object;
}

Json data_as_json(const run::PreparedJob& prepared) {
  const Dataset& dataset = prepared.dataset;
  const Schema& schema = dataset.schema;
  Json data = {{"train_samples", prepared.training_rows()},
               {"valid_samples", dataset.valid ? dataset.valid->size() : 0},
               {"test_samples", dataset.test ? dataset.test->size() : 0}};
  if (schema.tasks.size() == 1) {
    data.update(task_as_json(schema.task()));
  } else {
    data["task"] = task_name(schema);
    std::ranges::transform(schema.tasks, std::back_inserter(data["tasks"]), task_as_json);
  }
  data.update({{"distinct_ids", dataset.distinct_ids}, {"columns", Json::array()}});
  for (const ColumnReport& column : dataset.columns) {
    data["columns"].push_back({{"name", column.name},
                               {"role", column.role},
                               {"detail", column.detail},
                               {"distinct", column.distinct},
                               {"missing", column.missing}});
  }
  return data;
}

std::string describe(const ColumnReport& column) {
  std::string text = fmt::format("{:<28} {}", quoted_text(column.name), column.role);
  if (column.role == "category" || column.role == "user" || column.role == "item")
    text += ", " + counted(column.distinct, "value");
  if (!column.detail.empty()) text += ", " + column.detail;
  if (column.missing > 0) text += fmt::format(", {} missing", with_commas(column.missing));
  return text;
}

}  // namespace

// The text is a job file too: what the data holds is in its comments.
void check_job(const JobSource& source, const Output& output) {
  Job job = read_job_file(source.path, source.overrides);
  follow::expect_a_file(job);
  const run::PreparedJob prepared = run::prepare_job(std::move(job));
  std::string text = job_as_toml(prepared.job) + "\n";
  for (const std::string& line : prepared.description()) text += "# " + line + "\n";
  if (!prepared.dataset.columns.empty()) text += "#\n";
  for (const ColumnReport& column : prepared.dataset.columns) text += "# " + describe(column) + "\n";
  Json layers = Json::array();
  text += "#\n# Layers, and the shape of each for one sample:\n";
  for (const ModelGraph::LayerShape& layer : prepared.graph->layers) {
    text += fmt::format("# {:<28} {:<14} {}{}\n", quoted_text(layer.name), layer.op, ir::text_of(layer.shape),
                        layer.is_ragged ? " at each position" : "");
    layers.push_back({{"name", layer.name}, {"op", layer.op}, {"shape", layer.shape}});
    if (layer.is_ragged) layers.back()["at_each_position"] = true;
  }
  for (const std::string& warning : prepared.warnings()) log_line("warning: " + warning);
  report(output,
         {{"job", job_as_json(prepared.job)},
          {"data", data_as_json(prepared)},
          {"steps",
           prepared.batches().total_steps() == kEndless ? Json() : Json(prepared.batches().total_steps())},
          {"dense_weights", prepared.dense_weights()},
          {"layers", layers},
          {"warnings", prepared.warnings()}},
         text);
}

}  // namespace lockstep
