#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "api/evaluation/reports.h"
#include "api/run/run_folder.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "data/schema/columns.h"
#include "job/stored_model.h"

namespace lockstep {
namespace {

struct Listing {
  Json json = Json::object();
  std::string text;
};

void list_model(const StoredModel& model, Listing& listing) {
  const WeightLayout& layout = model.graph->weights;
  listing.json["task"] = task_name(model.spec.schema);
  listing.text += fmt::format("task: {}\ntensors:\n", task_name(model.spec.schema));
  for (const Parameter& parameter : layout.parameters) {
    listing.json["tensors"].push_back({{"name", parameter.name}, {"shape", parameter.shape}});
    listing.text +=
        fmt::format("  {:<28} {}\n", quoted_text(parameter.name), fmt::join(parameter.shape, " x "));
  }
  if (!layout.tables.empty()) listing.text += "tables:\n";
  for (std::size_t t = 0; t < layout.tables.size(); ++t) {
    const TableSpec& table = layout.tables[t];
    listing.json["tables"].push_back(
        {{"name", table.name}, {"rows", model.tables[t].size()}, {"width", table.width}});
    listing.text += fmt::format("  {:<28} {} of width {}\n", quoted_text(table.name),
                                counted(model.tables[t].size(), "row"), table.width);
  }
}

void list_checkpoints(const checkpoint::CheckpointDir& checkpoints, Listing& listing) {
  listing.text += "checkpoints:\n";
  for (const std::uint64_t step : checkpoints.steps()) {
    try {
      const checkpoint::Checkpoint checkpoint = checkpoints.read(step);
      checkpoints.verify(checkpoint);
      std::uint64_t bytes = 0;
      for (const checkpoint::ShardRecord& shard : checkpoint.shards) bytes += shard.size;
      listing.json["checkpoints"].push_back({{"step", step},
                                             {"shards", checkpoint.shards.size()},
                                             {"bytes", bytes},
                                             {"fingerprint", checkpoint.fingerprint.hex()}});
      listing.text +=
          fmt::format("  step {}: {}, {}, fingerprint {}\n", step, counted(checkpoint.shards.size(), "shard"),
                      counted(bytes, "byte"), checkpoint.fingerprint.hex());
    } catch (const Error& error) {
      const std::string problem = error.where().text() + ": " + error.cause();
      listing.json["checkpoints"].push_back({{"step", step}, {"error", problem}});
      listing.text += fmt::format("  step {}: unusable: {}\n", step, problem);
    }
  }
}

struct RowKey {
  std::uint64_t id = 0;
  std::optional<std::size_t> column;  // If it is known, only the tables that read it are shown.
};

// Either side may hold "=", so the column is found by its name.
RowKey key_of(const Schema& schema, const std::string& query) {
  const std::vector<data::schema::Column> with_ids = data::schema::id_columns(schema);
  std::vector<std::string> columns(with_ids.size());
  std::ranges::transform(with_ids, columns.begin(), &data::schema::Column::name);
  for (std::size_t equals = query.find('='); equals != std::string::npos;
       equals = query.find('=', equals + 1)) {
    const auto column =
        std::ranges::find(columns, data::values::name_key(query.substr(0, equals)), data::values::name_key);
    if (column == columns.end()) continue;
    const auto place = static_cast<std::size_t>(column - columns.begin());
    return {category_id(with_ids[place].hashed_as(), query.substr(equals + 1), schema.rule), place};
  }
  const Origin where{"--category " + query};
  if (columns.empty())
    throw bad_input(where, "the model has no category columns", "for a libsvm index, use --id");
  if (query.find('=') == std::string::npos) throw bad_input(where, "this is not COLUMN=TEXT");
  const std::string name = query.substr(0, query.find('='));
  throw bad_input(where, "the model has no category column " + quoted_text(name), suggest(name, columns));
}

Listing list_rows(const StoredModel& model, const RowKey& key) {
  const WeightLayout& layout = model.graph->weights;
  const std::uint64_t id = key.id;
  // As text, since many JSON readers round a 64-bit number.
  Listing listing{{{"id", std::to_string(id)}, {"rows", Json::object()}}, fmt::format("id: {}\n", id)};
  for (std::size_t t = 0; t < model.tables.size(); ++t) {
    const IdList columns = layout.columns_of(t);
    if (key.column && std::ranges::find(columns, *key.column) == columns.end()) continue;
    const std::string& name = layout.tables[t].name;
    const bool has_row = model.tables[t].contains(id);
    std::vector<float> values(model.tables[t].width());
    model.tables[t].read({&id, 1}, values.data());
    listing.json["rows"][name] = has_row ? Json(values) : Json();
    listing.text += fmt::format("{}: {}\n", quoted_text(name),
                                has_row ? fmt::format("{}", values) : "no row; it reads as zeros");
  }
  return listing;
}

}  // namespace

void inspect_run(const std::string& run, const RowQuery& query, const Output& output) {
  storage::Files& files = storage::real_files();
  Listing listing{{{"tensors", Json::array()}, {"tables", Json::array()}, {"checkpoints", Json::array()}}};
  if (query.category || query.id) {
    const StoredModel model = read_model_file(files, output::model_path(run));
    listing = list_rows(
        model, query.category ? key_of(model.spec.schema, *query.category) : RowKey{query.id.value_or(0)});
  } else {
    const checkpoint::CheckpointDir checkpoints(files, run);
    const bool has_checkpoints = !checkpoints.steps().empty();
    if (has_checkpoints && !model_file::find_model(files, run)) {
      listing.text = "no model yet: the run has not finished\n";
    } else {
      list_model(read_model_file(files, output::model_path(run)), listing);
    }
    if (has_checkpoints) list_checkpoints(checkpoints, listing);
  }
  report(output, listing.json, listing.text);
}

}  // namespace lockstep
