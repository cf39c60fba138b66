#include "job/unused_keys.h"

#include <fmt/format.h>

#include "data/formats/file_format.h"
#include "data/schema/labels.h"
#include "job/batch_schedule.h"
#include "job/layer_json.h"

namespace lockstep {
namespace {

class UnusedKeys {
 public:
  UnusedKeys(Job& job, const Dataset& dataset, const ModelGraph& graph)
      : job_(job), dataset_(dataset), schema_(dataset.schema), has_tables_(!graph.weights.tables.empty()) {}

  void find(const DataSpec& given) {
    in_data(given);
    in_model();
    in_tables();
    in_table_optimizer();
    in_training();
  }

 private:
  void warn(const std::string& key, bool applies, std::string_view text) {
    if (applies && job_.sets(key))
      job_.warnings.push_back(fmt::format("{}: {} {}", job_.origin_of(key).text(), key, text));
  }

  void in_data(const DataSpec& given) {
    const bool is_libsvm = schema_.format == InputKind::kLibsvm;
    for (const char* key :
         {"data.label", "data.separator", "data.quote", "data.escape", "data.decimal", "data.missing"})
      warn(key, is_libsvm, "has no effect on libsvm data");
    // They may yet be for the test or validation files.
    const bool has_other_files = !given.test.empty() || !given.valid.files.empty();
    if (dataset_.spec.format && !has_other_files) {
      const data::formats::FileFormat& format = data::formats::file_format(*dataset_.spec.format);
      const std::string idle = fmt::format("has no effect on {}", format.title);
      for (const char* key : {"data.separator", "data.quote", "data.escape", "data.columns"})
        warn(key, format.holds == InputKind::kTable && format.name != data::formats::kCsv, idle);
      warn("data.encoding", format.is_binary(), idle);
    }
    for (const char* key : {"data.tokenizer", "data.end_token", "model.vocab"})
      warn(key, schema_.format != InputKind::kText, "has no effect, since the model reads no text");
    warn("data.token_type", dataset_.spec.format != kTokenIds, "has no effect without files of token ids");
    for (const char* key : {"data.text", "data.prompt", "data.answer"})
      warn(key, !schema_.is_of_tokens() || dataset_.spec.format != kJsonLines,
           "has no effect without JSON Lines for a language model");
    warn("data.unseen", given.allows_unseen && schema_.categories.empty() && schema_.bags.empty(),
         "has no effect without categories or bags");
    warn("data.keep_text", given.keep_text && schema_.categories.empty() && schema_.bags.empty(),
         "has no effect without categories or bags");
    warn("data.scale",
         !given.scale.empty() && !is_libsvm && schema_.numbers.empty() && schema_.vectors.empty(),
         "has no effect without numbers");
    for (const ColumnReport& column : dataset_.columns)
      warn("data.scale." + column.name, column.role != "number" && column.role != "vector",
           "has no effect, since that column is no number");
    warn("data.split",
         !given.is_split() && given.split != Split::kTail && given.split != Split::kLast &&
             given.split != Split::kTime,
         "has no effect without data.holdout, or a fraction in data.valid");
    warn("data.group",
         schema_.tasks.size() == 1 && schema_.task().kind == TaskKind::kMulticlass &&
             !data::schema::has_numbered_classes(schema_.task()),
         "has no effect, since classes that are not numbers have no order to rank by");
    warn("data.valid", given.valid.slice && !dataset_.valid,
         "has no effect, since the rows cannot spare a slice");
  }

  // A run's job.toml spells out every default, so a key that only repeats its own is passed over.
  void in_model() {
    const auto layers_of = [&](const Job& job) { return layers_as_json(design_model(job, schema_).layers); };
    const auto check = [&](const std::string& key, auto ModelSettings::* field) {
      if (job_.model.*field == ModelSettings().*field) return;
      Job plain = job_;
      plain.model.*field = ModelSettings().*field;
      warn(key, layers_of(plain) == layers_of(job_), "has no effect, since no layer of this model reads it");
    };
    check("model.dim", &ModelSettings::dim);
    check("model.bottom", &ModelSettings::bottom);
    check("model.dropout", &ModelSettings::dropout);
  }

  void in_tables() {
    constexpr std::uint64_t kEvenCap = 16'384;
    const TableSettings& tables = job_.tables;
    for (const char* key : {"tables.min_count", "tables.expire_after", "tables.max_rows", "tables.memory"})
      warn(key, !has_tables_, "has no effect, since the model has no tables");
    warn("tables.memory", has_tables_ && job_.cluster.device == DeviceChoice::kCpu, "has no effect on a CPU");
    warn("tables.pooling", schema_.bags.empty(), "has no effect without bags");
    warn("tables.max_counted", !tables.counts_ids(), "has no effect without a tables.min_count above 1");
    constexpr const char* kUneven =
        "is shared evenly by 1,024 slots, so with so few, some fill up long before the rest";
    warn("tables.max_rows", tables.max_rows < kEvenCap, kUneven);
    warn("tables.max_counted", tables.counts_ids() && tables.max_counted < kEvenCap, kUneven);
  }

  // A run's job.toml, which names its edition, has all these keys whatever its model.
  void in_table_optimizer() {
    if (has_tables_ || job_.sets("edition")) return;
    constexpr std::string_view kTable = "optimizer.tables.";
    for (const auto& [key, origin] : job_.data.origins) {
      if (!key.starts_with(kTable)) continue;
      const std::string dense = "optimizer." + key.substr(kTable.size());
      const bool is_inherited = job_.sets(dense) && job_.origin_of(dense).text() == origin.text();
      warn(key, !is_inherited, "has no effect, since the model has no tables");
    }
  }

  void in_training() {
    const std::uint64_t steps = BatchSchedule(job_.train, dataset_.train->size()).total_steps();
    warn("optimizer.schedule",
         job_.optimizer.schedule != optimizers::Schedule::kConstant && job_.optimizer.warmup >= steps,
         "has no effect, since the job ends within optimizer.warmup");
    warn("optimizer.plateau_patience", !job_.watches_for_plateaus(),
         "has no effect without schedule = \"plateau\"");
    warn("cluster.replicas", job_.cluster.replicas > job_.cluster.workers, "has no effect with one worker");
  }

  Job& job_;
  const Dataset& dataset_;
  const Schema& schema_;
  bool has_tables_;
};

}  // namespace

void warn_of_unused_keys(Job& job, const DataSpec& given, const Dataset& dataset, const ModelGraph& graph) {
  UnusedKeys(job, dataset, graph).find(given);
}

}  // namespace lockstep
