#include "api/run/prepared_job.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "api/follow/first_files.h"
#include "api/output/progress.h"
#include "api/output/run_files.h"
#include "api/run/validation.h"
#include "base/storage/paths.h"
#include "base/text.h"
#include "data/loading/load.h"
#include "data/loading/row_stream.h"
#include "job/architecture.h"
#include "job/defaults.h"
#include "job/hub/hub_model.h"
#include "job/init/initial_weights.h"
#include "job/init/program.h"
#include "job/optimizer_groups.h"
#include "job/unused_keys.h"

namespace lockstep::run {
namespace {

// Users' names go to a terminal, so any that is not plain is quoted and escaped.
std::string shown_name(const std::string& name) {
  const std::string quoted = quoted_text(name);
  return !name.empty() && quoted.size() == name.size() + 2 && name.find(',') == std::string::npos ? name
                                                                                                  : quoted;
}

std::string short_list(std::vector<std::string> items) {
  constexpr std::size_t kMostShown = 12;
  const std::size_t hidden = items.size() - std::min(items.size(), kMostShown);
  items.resize(items.size() - hidden);
  return fmt::format("{}{}", fmt::join(items, ", "),
                     hidden > 0 ? fmt::format(" and {} more", with_commas(hidden)) : "");
}

std::string describe_text(const Schema& schema) {
  if (schema.is_of_tokens())
    return fmt::format("text: a vocabulary of {}, in windows of {}",
                       counted(schema.task().vocabulary, "token"), schema.context);
  std::uint64_t bytes = 0;
  std::uint64_t values = 0;
  for (const LabelClass& each : schema.task().classes) {
    bytes += each.count;
    values += each.count > 0 ? 1 : 0;
  }
  return fmt::format("text: {} of {}, in windows of {}", counted(bytes, "byte"), counted(values, "value"),
                     schema.context);
}

std::string describe_label(const Schema& schema, const LearningTask& task) {
  if (schema.format == InputKind::kText) return describe_text(schema);
  if (schema.events) {
    return fmt::format("task: the next {} of each {}, among {}, from the last {}",
                       shown_name(schema.bags[0].name), shown_name(schema.categories[0]),
                       with_commas(schema.events->items), counted(schema.longest, "event"));
  }
  const std::string head =
      fmt::format("label: {}{}", schema.format == InputKind::kLibsvm ? "" : shown_name(task.label) + ", ",
                  name_of(task.kind));
  if (task.kind == TaskKind::kRegression)
    return fmt::format("{}, mean {:.4g}, deviation {:.4g}", head, task.mean, task.deviation);
  std::vector<std::string> classes;
  classes.reserve(task.classes.size());
  for (const LabelClass& each : task.classes)
    classes.push_back(fmt::format("{} {}", with_commas(each.count), quoted_text(each.name)));
  return fmt::format("{}: {}{}", head, short_list(classes),
                     task.kind == TaskKind::kBinary ? " (positive)" : "");
}

std::optional<HeldOut> held_out(const std::shared_ptr<const Samples>& samples, bool from_training,
                                Hash128 digest = {}) {
  if (!samples) return std::nullopt;
  return HeldOut{samples->locator(), samples->size(), from_training, digest};
}

// A GPU has every precision.
bool lacks_precision(const Job& job) {
  const Precision wanted = job.train.precision;
  if (wanted == Precision::kFp32 || job.cluster.device == DeviceChoice::kCuda) return false;
  if (job.cluster.device == DeviceChoice::kAuto && cuda_device_count() > 0) return false;
  return cpu_kernels()->precision_for(wanted) != wanted;
}

// The weights of model.init mean what they did only in the same layers.
Sums sums_for(const PreparedJob& prepared, const std::optional<ModelSpec>& earlier) {
  if (const std::optional<Sums> kept = earlier ? sums_of(*earlier) : std::nullopt) return *kept;
  return breadth_of(prepared.job, prepared.dataset) > kMostNarrowBreadth ? Sums::kDamped : Sums::kPlain;
}

// Those that describe a tokenizer are not true of another.
std::map<std::string, std::string> hub_files_for(const Schema& schema, const ModelSpec& earlier) {
  std::map<std::string, std::string> files = earlier.hub_files;
  const std::shared_ptr<const std::string>& theirs = earlier.schema.tokenizer;
  if (schema.tokenizer && (!theirs || *schema.tokenizer != *theirs)) {
    for (const char* name : std::span(hub::kSmallFiles).subspan(hub::kFirstOfTokenizer)) files.erase(name);
  }
  return files;
}

// The job that a run stores names its own record, and so replays it.
void prepare_to_follow(PreparedJob& prepared, const DataSpec& given, std::vector<follow::Arrival> arrivals) {
  Job& job = prepared.job;
  const std::string own = job.output.dir + "/" + output::kArrivalsFolder;
  prepared.is_replay = given.replay && !given.follows_on;
  prepared.has_own_arrivals = given.replay && storage::is_same_place(*given.replay, own);
  if (prepared.is_replay)
    job.train.steps =
        std::min(prepared.batches().total_steps(), follow::last_step_of(arrivals, job.train.batch));
  job.data.train = given.train;
  job.data.replay = own;
  prepared.follower = std::make_shared<follow::Follower>(job, prepared.dataset, std::move(arrivals));
}

}  // namespace

PreparedJob prepare_job(Job job, const std::function<void()>& when_slow) {
  PreparedJob prepared{std::move(job)};
  std::optional<init::InitialWeights> init;
  if (prepared.job.model.program) apply_program(storage::real_files(), prepared.job);
  if (prepared.job.model.start()) init.emplace(storage::real_files(), prepared.job);
  const std::optional<ModelSpec> earlier = init ? init->spec() : std::nullopt;
  follow_architecture(earlier, prepared.job);
  if (earlier) carry_on_from(*earlier, prepared.job);
  default_validation(prepared.job);
  const DataSpec given = prepared.job.data;
  std::vector<follow::Arrival> arrivals;
  {
    output::ReadingDisplay display;
    const ReadProgress progress = [&](const std::string& path, double fraction) {
      if (when_slow && display.is_slow()) when_slow();
      display.show(path, fraction);
    };
    const auto load = [&](const DataSpec& spec) {
      return earlier ? data::loading::load_dataset_like(earlier->schema, spec, progress)
                     : data::loading::load_dataset(spec, progress);
    };
    follow::Beginning beginning =
        given.follow ? follow::load_first_files(prepared.job, load) : follow::Beginning{load(given)};
    prepared.dataset = std::move(beginning.dataset);
    arrivals = std::move(beginning.arrivals);
  }
  if (earlier && !given.is_synthetic() && !prepared.job.is_of_first_edition()) {
    data::loading::refuse_misspelt_ids(prepared.dataset.schema, prepared.dataset.spec.train,
                                       [&](auto& ids) { init->drop_known_ids(ids); });
  }
  prepared.model = design_model(prepared.job, prepared.dataset.schema, sums_for(prepared, earlier),
                                earlier ? &*earlier : nullptr);
  if (earlier) prepared.model.hub_files = hub_files_for(prepared.model.schema, *earlier);
  prepared.graph = prepared.model.graph(prepared.job.seed());
  complete_job(prepared.job, prepared.dataset, *prepared.graph);
  WeightLayout grouped = prepared.graph->weights;  // Only to find a pattern that matches nothing.
  assign_groups(prepared.job, grouped);
  if (!prepared.job.is_of_first_edition()) prepared.model.batch = prepared.job.train.batch;
  warn_of_unused_keys(prepared.job, given, prepared.dataset, *prepared.graph);
  if (init)
    prepared.model.warm_start = init->fit(prepared.model, prepared.graph->weights, prepared.job.warnings);
  prepare_evaluation(prepared);
  if (given.follow) prepare_to_follow(prepared, given, std::move(arrivals));
  return prepared;
}

JobOrder PreparedJob::order(const std::optional<checkpoint::Checkpoint>& checkpoint) const {
  JobOrder order{hash64(job.output.dir),
                 job,
                 checkpoint ? ModelSpec::from_json(checkpoint->model, {checkpoint->folder}) : model,
                 dataset.train->locator(),
                 dataset.train->size(),
                 dataset.train_digest,
                 checkpoint,
                 held_out(dataset.valid, job.data.valid.files.empty(), dataset.valid_digest),
                 held_out(dataset.test, job.data.holdout > 0)};
  order.feed = follower;
  return order;
}

std::vector<std::string> PreparedJob::warnings() const {
  std::vector<std::string> all = job.warnings;
  all.insert(all.end(), dataset.warnings.begin(), dataset.warnings.end());
  if (job.cluster.workers > job.train.lanes) {
    all.push_back(fmt::format(
        "the job has {}, so {} of its {} workers will only serve shards; train.lanes caps the workers that "
        "compute",
        counted(job.train.lanes, "lane"), job.cluster.workers - job.train.lanes, job.cluster.workers));
  }
  if (lacks_precision(job)) {
    all.push_back(fmt::format("this processor has no {} products, so fp32 is used in their place",
                              name_of(job.train.precision)));
  }
  return all;
}

std::uint64_t PreparedJob::training_rows() const {
  return dataset.train->size() + (job.data.valid.slice ? dataset.valid->size() : 0);
}

std::size_t PreparedJob::dense_weights() const {
  std::size_t count = 0;
  for (const Parameter& parameter : graph->weights.parameters) count += parameter.size;
  return count;
}

std::vector<std::string> PreparedJob::description() const {
  std::vector<std::string> lines = {fmt::format("data: {} to train on, {} to test on",
                                                counted(training_rows(), "sample"),
                                                dataset.test ? with_commas(dataset.test->size()) : "none")};
  for (const LearningTask& task : dataset.schema.tasks) lines.push_back(describe_label(dataset.schema, task));
  for (const auto& [role, title] : {std::pair("number", "numbers"),
                                    {"category", "categories"},
                                    {"sequence", "sequences"},
                                    {"vector", "vectors"},
                                    {"time", "times"},
                                    {"ignored", "left out"}}) {
    std::vector<std::string> names;
    for (const ColumnReport& column : dataset.columns) {
      if (column.role == role) names.push_back(shown_name(column.name));
    }
    if (!names.empty()) lines.push_back(fmt::format("{} ({}): {}", title, names.size(), short_list(names)));
  }
  const std::size_t tables = graph->weights.tables.size();
  lines.push_back(fmt::format(
      "model: {}, {}{}", name_of(job.model.kind), counted(dense_weights(), "dense weight"),
      tables > 0
          ? fmt::format(", {} over about {}", counted(tables, "table"), counted(dataset.distinct_ids, "id"))
          : ""));
  lines.push_back(fmt::format("training: {}{} of {} in {}, {} at {:g}",
                              job.train.early_stop.metric ? "up to " : "",
                              batches().total_steps() == kEndless ? "as files arrive, steps"
                                                                  : counted(batches().total_steps(), "step"),
                              counted(job.train.batch, "sample"), counted(job.train.lanes, "lane"),
                              job.optimizer.kind, job.optimizer.rate));
  if (tables > 0)
    lines.back() += fmt::format(" (tables: {} at {:g})", job.table_optimizer.kind, job.table_optimizer.rate);
  if (const std::optional<WarmStart>& start = model.warm_start) {
    lines.push_back(fmt::format("starting from: {}, {} optimizer state", job.model.start().value_or(""),
                                start->dense_updates + start->table_updates > 0 ? "with its" : "with no"));
  }
  if (dataset.valid) {
    lines.push_back(fmt::format("validation: {}{} every {}", counted(dataset.valid->size(), "sample"),
                                job.data.valid.slice ? ", set aside from those to train on," : "",
                                counted(job.train.eval_every, "step")));
    if (const EarlyStop& rule = job.train.early_stop; rule.metric)
      lines.back() += fmt::format(", until {} in a row have no better {}", rule.patience, *rule.metric);
  }
  return lines;
}

}  // namespace lockstep::run
