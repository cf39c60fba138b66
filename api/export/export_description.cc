#include <fmt/format.h>

#include <cmath>
#include <filesystem>

#include "api/export/export.h"
#include "base/numeric/elementary.h"
#include "base/version.h"
#include "data/schema/columns.h"
#include "data/schema/value_rule.h"
#include "job/layer_json.h"
#include "store/model_file/weight_files.h"

namespace lockstep::exports {
namespace {

const char* kind_of_input(const Schema& schema) {
  if (schema.format == InputKind::kText) return schema.is_of_tokens() ? "tokens" : "text";
  if (schema.format == InputKind::kLibsvm) return "libsvm";
  if (schema.events) return "events";
  return schema.context > 0 ? "sequence" : "table";
}

Json describe_input(const Schema& schema) {
  Json input = {{"kind", kind_of_input(schema)}};
  if (schema.context > 0) input["context"] = schema.context;
  if (schema.is_of_tokens()) input["vocab"] = schema.task().vocabulary;
  if (schema.vector_width > 0) input["vector_width"] = schema.vector_width;
  if (schema.entry_scaling != Scaling::kNone) input["compressed"] = true;
  // The schema's own JSON has the names of the scalings.
  const Json stored = Json::parse(schema.to_json());
  for (Json index : stored.value("scaled_indices", Json::array())) {
    index["id"] = index["id"].dump();
    input["scaled_indices"].push_back(std::move(index));
  }
  if (input["kind"] != "table" && !schema.events) return input;
  const data::values::MissingTexts missing = data::schema::ValueRule(schema.rule, schema.missing).missing();
  input.update({{"rule", schema.rule},
                {"missing", missing.texts()},
                {"missing_numbers", missing.number_texts()},
                {"numbers", Json()},
                {"categories", Json::array()},
                {"bags", Json::array()}});
  input["numbers"] = stored.at("numbers");
  for (const char* key : {"longest", "vectors", "time"}) {
    if (stored.contains(key)) input[key] = stored[key];
  }
  for (const data::schema::Column& column : data::schema::id_columns(schema)) {
    // As text, since many JSON readers round a 64-bit number.
    Json entry = {{"name", column.name},
                  {"seed", std::to_string(data::values::column_seed(column.hashed_as(), schema.rule))}};
    if (column.role == data::schema::ColumnRole::kBag) {
      entry.update(
          {{"divider", column.divider},
           {"weight_divider", column.weight_divider.empty() ? Json() : Json(column.weight_divider)}});
      if (!column.sequence.empty())
        entry.update(
            {{"sequence", column.sequence},
             {"items", std::array{"ids", "numbers", "times"}[static_cast<std::size_t>(column.items)]}});
    }
    input[column.role == data::schema::ColumnRole::kBag ? "bags" : "categories"].push_back(std::move(entry));
  }
  return input;
}

Json describe_tables(const StoredModel& model, const model_file::WeightFiles& stored) {
  const Schema& schema = model.spec.schema;
  const WeightLayout& layout = model.graph->weights;
  std::vector<std::string> names = schema.categories;
  for (const BagColumn& bag : schema.bags) names.push_back(bag.name);
  Json tables = Json::object();
  for (std::size_t t = 0; t < layout.tables.size(); ++t) {
    Json columns = Json::array();
    for (const std::uint32_t column : layout.columns_of(t)) {
      if (column < names.size()) columns.push_back(names[column]);
    }
    const std::string& name = layout.tables[t].name;
    Json tensors = Json::array();
    const model_file::RowType type = model_file::type_of_table(model.row_type, layout.tables[t].width);
    for (const std::string& ending : stored.table_endings(name)) {
      tensors.push_back(
          {{"ids", fmt::format("{}.ids{}", name, ending)}, {"rows", fmt::format("{}.rows{}", name, ending)}});
      if (type == model_file::RowType::kInt8)
        tensors.back()["scales"] = fmt::format("{}.scales{}", name, ending);
    }
    tables[name] = {{"rows", model.tables[t].size()},
                    {"dim", layout.tables[t].width},
                    {"type", model_file::name_of(type)},
                    {"columns", columns},
                    {"unseen", 0},
                    {"tensors", tensors}};
  }
  return tables;
}

Json describe_output(const LearningTask& task, double negative_rate) {
  if (task.kind == TaskKind::kNextItem) return {{"link", "identity"}, {"scale", 1}, {"shift", 0}};
  if (task.kind == TaskKind::kRegression)
    return {{"link", "identity"}, {"scale", task.deviation}, {"shift", task.mean}};
  return {{"link", task.kind == TaskKind::kBinary ? "sigmoid" : "softmax"},
          {"scale", 1},
          {"shift", numeric::log(negative_rate)}};
}

Json describe_task(const LearningTask& task, double negative_rate) {
  Json classes = Json::array();
  if (task.kind != TaskKind::kNextByte) {
    for (const LabelClass& each : task.classes) classes.push_back(each.name);
  }
  return {
      {"task", name_of(task.kind)}, {"classes", classes}, {"output", describe_output(task, negative_rate)}};
}

}  // namespace

Json describe_writer(const std::string& weights) {
  return {{"format", output::kExportFormat},
          {"version", output::kExportVersion},
          {"written_by", "lockstep " + version()},
          {"build", build_name()},
          {"weights", std::filesystem::path(weights).filename().string()}};
}

Json describe_for_export(const StoredModel& model, const std::string& weights) {
  const Schema& schema = model.spec.schema;
  Json description = describe_writer(weights);
  if (model.row_type != model_file::RowType::kF32) description["version"] = output::kPackedExportVersion;
  for (const LearningTask& task : schema.tasks) {
    Json& own = schema.tasks.size() == 1 ? description
                                         : description["tasks"].emplace_back(Json{{"name", task.label}});
    own.update(describe_task(task, model.spec.negative_rate));
  }
  description.update(
      {{"hash", "xxh3_64"},
       {"input", describe_input(schema)},
       {"tables", describe_tables(model, model_file::WeightFiles(storage::real_files(), weights))},
       {"layers", layers_as_json(model.spec.layers)}});
  return description;
}

}  // namespace lockstep::exports
