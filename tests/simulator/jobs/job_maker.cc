#include "tests/simulator/jobs/job_maker.h"

#include <fmt/format.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "data/loading/load.h"
#include "data/sampling/sample_order.h"
#include "job/batch_schedule.h"
#include "job/defaults.h"
#include "store/tables/id_groups.h"
#include "store/tables/table.h"

namespace lockstep::sim::jobs {
namespace {

constexpr std::uint64_t kSamples = 203;
// In one of the two files, its number overflows any gradient, so that its steps are skipped.
constexpr std::uint64_t kPoisonedSample = 77;

// Each sample has a category to itself, and so a weight in the table "linear". That weight's gradient always
// has the same sign, and Adam with no memory moves it by exactly the rate. So it counts the sample's steps.
constexpr double kCountingRate = 1.0 / 64;

std::string table_text(bool poisoned) {
  Dice dice(0);
  std::string text = "label,x,sample,user,item\n";
  for (std::uint64_t sample = 0; sample < kSamples; ++sample) {
    const std::uint64_t user = dice.below(7);
    const std::uint64_t item = dice.below(60);
    const std::uint64_t x = dice.below(100);
    text += fmt::format("{},{},s{},u{},i{}\n", x + 10 * user > 80 ? 1 : 0,
                        poisoned && sample == kPoisonedSample ? "3e38" : fmt::format("0.{:02}", x), sample,
                        user, item);
  }
  return text;
}

// Enough rows for several batches of scores. The labels are noise, so that the loss soon stops falling.
std::string held_text() {
  Dice dice(1);
  std::string text = "label,x,sample,user,item\n";
  for (std::uint64_t row = 0; row < 2100; ++row)
    text += fmt::format("{},0.{:02},s{},u{},i{}\n", dice.below(2), row % 97, row % 211, row % 7, row % 61);
  return text;
}

// A third of the jobs have bounds. The caps leave a slot one row or none, and the ids are few.
std::string bounds_text(std::uint64_t seed) {
  Dice dice(seed);
  if (!dice.one_in(3)) return "";
  std::string text = "[tables]\n";
  text += dice.pick({"", "min_count = 2\n", "min_count = 3\n", "min_count = 2\nmax_counted = 900\n"});
  text += dice.pick({"", "expire_after = 1\n", "expire_after = 4\n", "expire_after = 12\n"});
  text += dice.pick({"", "max_rows = 700\n", "max_rows = 1024\n"});
  return text;
}

// How many steps each sample's weight has taken since its row was added, by one table that sees every batch.
Array<float> steps_within_bounds(const JobOrder& order, const std::set<std::uint64_t>& skipped,
                                 const Array<std::uint64_t>& ids) {
  const Job& job = order.job;
  const BatchSchedule batches(job.train, kSamples, arrivals_of(order));
  const std::shared_ptr<const Samples> samples = open_samples(order.samples);
  tables::EmbeddingTable table(cpu_kernels(), 1, 0, {}, job.tables);
  for (std::uint64_t step = 0; step < batches.total_steps(); ++step) {
    if (skipped.contains(step)) continue;
    const Batch batch = samples->read(data::sampling::SampleOrder{kSamples, job.seed()}.at(
        batches.epoch(step), batches.first_position(step), batches.batch_size(step)));
    const tables::IdGroups seen = tables::distinct_ids(batch.ids.span(), tables::Placement(1, 0));
    const TableRows gradient{
        seen.distinct, Array<float>::filled(seen.distinct.size(), -1),
        job.tables.min_count > 1 ? seen.sum_counts(*open_cpu()) : Array<std::uint32_t>()};
    table.commit({&gradient, 1}, {.rate = 1}, {});
  }
  return table.read(ids);
}

}  // namespace

JobMaker::JobMaker() : folder_(std::filesystem::temp_directory_path() / "lockstep-simulator-XXXXXX") {
  if (mkdtemp(folder_.data()) == nullptr) throw os_failure("create", folder_);
  setenv("LOCKSTEP_CACHE_DIR", folder_.c_str(), 1);
  storage::real_files().replace(folder_ + "/plain.csv", table_text(false));
  storage::real_files().replace(folder_ + "/held.csv", held_text());
  storage::real_files().replace(folder_ + "/poisoned.csv", table_text(true));
}

JobMaker::~JobMaker() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

JobOrder JobMaker::pick(Dice& dice) const {
  // One statement each, since the order in which arguments are evaluated is the compiler's choice.
  const std::string staleness = dice.pick({"0", "0", "0", "0", "1", "2", "5", "'async'"});
  // Whether the poisoned sample overflows depends on the weights, which "async" does not repeat.
  const bool poisoned = dice.one_in(5) && staleness != "'async'";
  const std::uint64_t workers = dice.pick({1, 2, 2, 3, 3, 4, 5, 6});
  const std::uint64_t seed = dice.below(1000);
  std::string text = fmt::format("seed = {}\n", seed) + bounds_text(seed);
  text += fmt::format("[data]\ntrain = '{}/{}.csv'\n", folder_, poisoned ? "poisoned" : "plain");
  text += "categories = ['sample', 'user', 'item']\nscale = { x = 'none' }\n";
  // Its own dice leave the rest of a seed's job as it is.
  Dice of_validation(~seed);
  const bool validates = of_validation.one_in(3);
  if (validates) text += fmt::format("valid = '{0}/held.csv'\ntest = '{0}/held.csv'\n", folder_);
  text += "[model]\n";
  // Only so wide a layer's gradient goes out in strips, during the backward pass.
  const bool wide = dice.one_in(60);
  text += wide ? "kind = 'deepfm'\ndim = 4\nhidden = [64, 1024, 640]\n"
               : dice.pick({"kind = 'linear'\n", "kind = 'fm'\ndim = 4\n",
                            "kind = 'deepfm'\ndim = 4\nhidden = [24, 16]\ndropout = 0.1\n"});
  text += fmt::format("[train]\nbatch = {}\n", dice.pick({16, 25, 40}));
  text += fmt::format("lanes = {}\n", dice.pick({1, 2, 4, 8, 8}));
  text += fmt::format("epochs = {}\nstaleness = {}\n", wide ? 1 : dice.between(1, 4), staleness);
  Dice of_memory(seed + 1000);
  if (of_memory.one_in(5)) text += "recompute = true\n";
  if (validates) {
    text += fmt::format("eval_every = {}\n", of_validation.pick({1, 2, 5}));
    text += of_validation.pick({"", "early_stop.patience = 2\n", "early_stop.patience = 1000\n"});
  }
  text += "[optimizer]\n";
  text += wide ? "kind = 'sgd'\n"
               : dice.pick({"kind = 'adam'\n", "kind = 'adagrad'\n", "kind = 'sgd'\nmomentum = 0.9\n"});
  const std::string extra = dice.pick({"", "clip = 0.1\n", "schedule = 'cosine'\n"});
  text += validates && of_validation.one_in(2) ? "schedule = 'plateau'\n" : extra;
  text += fmt::format(
      "[optimizer.tables]\nkind = 'adam'\nrate = {}\nbetas = [0, 0]\nepsilon = 1e-30\nschedule = "
      "'constant'\n",
      kCountingRate);
  text += fmt::format("[cluster]\nworkers = {}\nreplicas = {}\n", workers, dice.between(1, 2));
  if (dice.one_in(3)) text += fmt::format("min_workers = {}\n", dice.between(1, workers));
  text += fmt::format("reduce = '{}'\n", dice.one_in(4) ? "coordinator" : "sharded");
  if (staleness == "0" && of_memory.one_in(3)) text += "stream_weights = true\n";
  text += fmt::format("stall_after = '{}s'\n", dice.between(2, 5));
  text += fmt::format("double_check = {}\n", dice.pick({"0", "0", "0.3", "1", "1"}));
  text += fmt::format("[output]\ncheckpoint_every = {}\n", dice.pick({"1", "3", "7", "'50ms'", "'1h'"}));
  text += fmt::format("keep = {}\n", dice.between(1, 3));
  const bool follows = !validates && text.find("cosine") == std::string::npos && Dice(seed + 2000).one_in(3);
  if (follows) text += fmt::format("export_every = {}\n", of_memory.pick({"4", "'20ms'"}));
  JobOrder order = order_for(parse_stored_job(text, "simulated.toml"));
  if (follows) {
    TrainSettings& train = order.job.train;
    train.steps = BatchSchedule(train, kSamples).total_steps();
    train.epochs = 0;
    order.job.data.follow = true;
  }
  return order;
}

std::vector<Segment> arrivals_of(const JobOrder& order) {
  const BatchSchedule batches(order.job.train, kSamples);
  std::vector<Segment> segments;
  for (std::uint64_t step = 0; order.job.data.follow && step < batches.total_steps();
       step += batches.steps_per_epoch())
    segments.push_back({order.samples, kSamples, step, segments.size() * kSamples});
  return segments;
}

JobOrder JobMaker::order_for(Job job) {
  const Dataset dataset = data::loading::load_dataset(job.data);
  const ModelSpec model = design_model(job, dataset.schema);
  complete_job(job, dataset, *model.graph(job.seed()));
  job.output.dir = kRunFolder;
  // The path is no longer needed, and would make messages and manifests differ between replays.
  if (!job.data.train.empty()) job.data.train = {"/samples.csv"};
  std::optional<HeldOut> held;
  if (dataset.valid) {
    job.data.test = job.data.valid.files = {"/held.csv"};
    held = {dataset.valid->locator(), dataset.valid->size(), false, dataset.valid_digest};
  }
  return {1,  std::move(job), model, dataset.train->locator(), dataset.train->size(), dataset.train_digest,
          {}, held,           held};
}

void check_sample_counts(const JobOrder& order, const StoredModel& model,
                         const std::set<std::uint64_t>& skipped) {
  const Job& job = order.job;
  const BatchSchedule batches(job.train, kSamples, arrivals_of(order));
  std::vector<std::uint64_t> due(kSamples, batches.total_steps() / batches.steps_per_epoch());
  for (const std::uint64_t step : skipped) {
    for (const std::uint64_t sample : data::sampling::SampleOrder{kSamples, job.seed()}.at(
             batches.epoch(step), batches.first_position(step), batches.batch_size(step)))
      --due[sample];
  }
  const auto ids = Array<std::uint64_t>::allocate(kSamples);
  for (std::uint64_t sample = 0; sample < kSamples; ++sample)
    ids[sample] = category_id("sample", fmt::format("s{}", sample));
  if (job.tables.min_count + job.tables.expire_after + job.tables.max_rows > 0) {
    std::ranges::transform(steps_within_bounds(order, skipped, ids), due.begin(),
                           [](float steps) { return static_cast<std::uint64_t>(steps); });
  }
  const std::vector<TableSpec>& tables = model.graph->weights.tables;
  const model_file::StoredTable& counts =
      model.tables.at(std::ranges::find(tables, "linear", &TableSpec::name) - tables.begin());
  for (std::uint64_t sample = 0; sample < kSamples; ++sample) {
    float weight = 0;
    counts.read({&ids[sample], 1}, &weight);
    const double count = std::abs(weight) / kCountingRate;
    // So huge a score can leave it no gradient to count with.
    if (sample == kPoisonedSample || std::abs(count - static_cast<double>(due[sample])) < 0.01) continue;
    throw failure(fmt::format("sample {} was trained on {:.3g} times, not {}", sample, count, due[sample]));
  }
}

}  // namespace lockstep::sim::jobs
