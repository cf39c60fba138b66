#include "job/defaults.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/text.h"
#include "data/sampling/sample_order.h"
#include "job/batch_schedule.h"
#include "store/optimizers/kinds.h"

namespace lockstep {
namespace {

constexpr std::uint64_t kUsualLanes = 8;
constexpr std::uint64_t kMostLanes = 256;
constexpr std::uint64_t kMostEpochs = 100;
constexpr std::uint64_t kMostRowsToRepeat = 4'000'000;
constexpr std::uint64_t kUsualPatience = 3;

// A job that says nothing of its format, but speaks of columns, most likely has the wrong kind of model.
void choose_text(Job& job) {
  for (const char* key : {"data.label", "data.positive", "data.numbers", "data.categories", "data.ignore",
                          "data.scale", "data.columns", "data.missing", "data.separator", "data.decimal"}) {
    if (!job.sets(key)) continue;
    throw bad_input(job.origin_of(key),
                    fmt::format("{} is set, but this model reads plain text, which has no columns", key),
                    R"(remove it, or for a table use a kind such as "encoder" or "mlp")");
  }
  job.data.format = kPlainText;
  const auto is_table = [](const std::string& path) {
    const std::string name = lower(path.substr(path.rfind('/') + 1)) + ".";
    return name.find(".csv.") != std::string::npos || name.find(".tsv.") != std::string::npos;
  };
  if (const auto table = std::ranges::find_if(job.data.train, is_table); table != job.data.train.end()) {
    job.warnings.push_back(fmt::format(
        R"({}: it is read as plain text, not as a table; set data.format = "text" if that is meant)",
        *table));
  }
}

// An adaptive optimizer moves every weight by about its rate, and the moves of a wide layer add up. So towers
// take smaller steps than tables, whose rows are few to a sample and seldom touched.
double default_rate(optimizers::StepSize size, const ModelSettings& settings, bool for_tables) {
  const ModelKind model = settings.kind;
  const bool shallow = model == ModelKind::kLinear || model == ModelKind::kFm;
  if (size == optimizers::StepSize::kProportional) return 0.05;
  if (size == optimizers::StepSize::kShrinking) return shallow || for_tables ? 0.05 : 0.01;
  if (shallow) return model == ModelKind::kLinear ? 0.01 : 0.005;
  if (for_tables && !retrieves(model)) return 0.004;
  if (!has_blocks(model)) return 0.002;
  return (settings.is_pretrained ? 0.0384 : 0.256) /
         static_cast<double>(std::max<std::uint64_t>(settings.width, 128));
}

// The moves of a sample's many features add up too: as a random walk if each is a rate long, and for SGD in
// proportion to their count.
double rate_share(optimizers::StepSize size, double breadth) {
  double share = 1;
  while (breadth * share * share > kMostNarrowBreadth) share /= 2;
  return size == optimizers::StepSize::kProportional ? share * share : share;
}

void default_optimizer(Job& job, double breadth, bool for_tables) {
  optimizers::OptimizerSettings& optimizer = for_tables ? job.table_optimizer : job.optimizer;
  const std::string table = for_tables ? "optimizer.tables." : "optimizer.";
  const optimizers::OptimizerKind& kind = optimizers::optimizer_kind(optimizer.kind);
  if (!job.sets(table + "rate"))
    optimizer.rate =
        default_rate(kind.step_size, job.model, for_tables) * rate_share(kind.step_size, breadth);
  if (!job.sets(table + "betas") && kind.betas) optimizer.betas = *kind.betas;
  if (!job.sets(table + "epsilon")) optimizer.epsilon = kind.epsilon;
  if (!job.sets(table + "weight_decay") && kind.weight_decay > 0) optimizer.weight_decay = kind.weight_decay;
}

// One pass, unless the data is too small to learn from in one. Table rows overfit soon after their first.
std::uint64_t epochs_without_validation(const Dataset& dataset, std::uint64_t batch) {
  const auto enough_for = [&](std::uint64_t steps, std::uint64_t most_epochs) {
    return std::min(ceil_div(steps, ceil_div(dataset.train->size(), batch)), most_epochs);
  };
  if (dataset.schema.format == InputKind::kText) return enough_for(2000, 20);
  return enough_for(dataset.distinct_ids > 0 ? 128 : 400, kMostEpochs);
}

bool finds_its_length(const Job& job, const Dataset& dataset) {
  return !job.is_of_first_edition() && !job.data.follow && job.train.epochs == 0 && job.train.steps == 0 &&
         dataset.valid && dataset.train->size() <= kMostRowsToRepeat;
}

// Smaller batches reach a better loss before table rows overfit, if validation is there to stop in time.
std::uint64_t default_batch(const Job& job, const Dataset& dataset) {
  const std::uint64_t steps_per_epoch = finds_its_length(job, dataset) ? 512 : 128;
  constexpr std::uint64_t kPositions = 1024;
  if (dataset.schema.events) {
    // A step's cost has a part that grows with the catalogue, which only enough next items can pay for.
    const std::uint64_t targets = dataset.train->catalogue().total;
    const std::uint64_t wanted = std::clamp<std::uint64_t>(targets / 128, 128, kPositions);
    return std::clamp<std::uint64_t>(std::bit_floor(wanted * dataset.train->size() / targets), 8, kPositions);
  }
  if (dataset.schema.context > 0)
    return std::max<std::uint64_t>(std::bit_floor(kPositions / dataset.schema.context), 8);
  return std::clamp<std::uint64_t>(std::bit_floor(dataset.train->size() / steps_per_epoch), 32, 4096);
}

// More lanes let more workers compute, but each has a dense gradient of its own to write and add, which only
// enough rows can pay for. A lane that is too tall no longer fits the cache.
std::uint64_t default_lanes(std::uint64_t batch, const ModelGraph& graph) {
  constexpr double kHeavyFlops = 5e5;
  constexpr std::uint64_t kMostRows = 1024;
  const std::uint64_t fewest_rows = graph.flops() > kHeavyFlops ? 64 : 16;
  const std::uint64_t lanes = std::max(batch / kMostRows, std::min(batch / fewest_rows, kUsualLanes));
  return std::clamp<std::uint64_t>(std::bit_floor(lanes), 1, kMostLanes);
}

// Here a lane's rows are positions. Batches are small, so a padded lane would be much of a step.
std::uint64_t default_sequence_lanes(std::uint64_t batch, std::uint64_t context) {
  constexpr std::uint64_t kFewestRows = 128;
  constexpr std::uint64_t kMostRows = 2048;
  const std::uint64_t rows = batch * context;
  const std::uint64_t wanted = std::max(rows / kMostRows, std::min(rows / kFewestRows, kUsualLanes));
  std::uint64_t lanes = std::clamp<std::uint64_t>(std::bit_floor(std::min(wanted, batch)), 1, kMostLanes);
  while (8 * (ceil_div(batch, lanes) * lanes - batch) > batch) lanes /= 2;
  return lanes;
}

// A job that sets its own rate gets PyTorch's plain optimizer.
void steady_transformer(Job& job) {
  if (!has_blocks(job.model.kind) || retrieves(job.model.kind) || job.sets("optimizer.rate")) return;
  if (!job.sets("optimizer.warmup")) job.optimizer.warmup = 50;
  if (!job.sets("optimizer.clip")) job.optimizer.clip = 1;
}

// Its gates overfit sooner than plain attention does.
void decay_hstu(Job& job) {
  if (job.model.kind != ModelKind::kHstu || job.sets("optimizer.kind") || job.sets("optimizer.weight_decay"))
    return;
  job.optimizer.kind = "adamw";
  job.optimizer.weight_decay = 0.3;
}

// It levels off early, and a lower rate then finds a little more. Few samples would show plateaus by chance.
void lower_hstu_on_plateaus(Job& job, const Dataset& dataset) {
  constexpr std::uint64_t kFewestSamples = 10'000;
  if (job.model.kind != ModelKind::kHstu || job.train.early_stop.patience == 0 || !dataset.valid ||
      dataset.valid->size() < kFewestSamples || job.sets("optimizer.schedule") ||
      job.sets("optimizer.tables.schedule"))
    return;
  for (optimizers::OptimizerSettings* optimizer : {&job.optimizer, &job.table_optimizer}) {
    optimizer->schedule = optimizers::Schedule::kPlateau;
    optimizer->plateau_factor = 0.25;
  }
}

// Table rows overfit within a few passes, and a dense model may take a hundred, so only validation can tell.
void stop_by_validation(Job& job, const Dataset& dataset) {
  constexpr std::uint64_t kMostSamples = 64'000'000;
  // A new model may sit on a plateau before it finds its first interaction.
  constexpr std::uint64_t kPlateauSteps = 100;
  TrainSettings& train = job.train;
  const std::uint64_t samples = dataset.train->size();
  if (dataset.schema.context == 0)
    train.epochs = std::clamp<std::uint64_t>(kMostSamples / samples, 1, kMostEpochs);
  if (train.early_stop.patience > 0) return;
  const std::uint64_t every = train.eval_every > 0 ? train.eval_every : ceil_div(samples, train.batch);
  train.early_stop.patience = std::max(kUsualPatience, job.model.init ? 0 : ceil_div(kPlateauSteps, every));
}

void default_length(Job& job, const Dataset& dataset) {
  const bool validates = finds_its_length(job, dataset);
  job.train.epochs = epochs_without_validation(dataset, job.train.batch);
  if (validates) return stop_by_validation(job, dataset);
  // More passes over a few rows would unlearn all the days before them.
  if (job.model.init && !job.is_of_first_edition()) job.train.epochs = 1;
}

void default_stopping(Job& job, const Dataset& dataset) {
  constexpr std::uint64_t kValidationsOfOnePass = 8;
  TrainSettings& train = job.train;
  EarlyStop& rule = train.early_stop;
  const bool stops =
      rule.metric || rule.patience > 0 || (job.sets("train.early_stop") && !job.is_of_first_edition());
  if (stops)
    rule = {lower(rule.metric.value_or(dataset.schema.events ? "ndcg_at_10" : "loss")),
            rule.patience > 0 ? rule.patience : kUsualPatience};
  if (!dataset.valid || train.eval_every > 0) return;
  const BatchSchedule batches(train, dataset.train->size());
  train.eval_every = batches.steps_per_epoch();
  if (stops && batches.total_steps() <= train.eval_every && !job.is_of_first_edition())
    train.eval_every = ceil_div(batches.total_steps(), kValidationsOfOnePass);
}

// A softmax over all items learns best, but its cost grows with them.
void default_negatives(Job& job, std::uint64_t items) {
  constexpr std::uint64_t kMostForAll = 65'536;
  constexpr std::uint64_t kSampled = 2048;
  if (!job.model.negatives)
    job.model.negatives = items <= kMostForAll ? Negatives() : Negatives{Negatives::Kind::kSampled, kSampled};
  if (job.model.negatives->kind != Negatives::Kind::kAll || items <= kMaxNegatives) return;
  throw bad_input(job.origin_of("model.negatives"),
                  fmt::format("there are {}, and a softmax over all of them may have at most {}",
                              counted(items, "item"), with_commas(kMaxNegatives)),
                  fmt::format("sample them, with model.negatives = {}", kSampled));
}

void match_events_to_model(Job& job) {
  const ModelKind kind = job.model.kind;
  if (retrieves(kind) && !job.data.is_event_log()) {
    throw bad_input(
        job.origin_of("model.kind"), fmt::format("the {} model learns from a log of events", name_of(kind)),
        R"(under [data], write events = { user = "COLUMN", item = "COLUMN" }; or for rows with labels, use kind = "din")");
  }
  if (!job.data.is_event_log()) return;
  if (!retrieves(kind) && kind != ModelKind::kGraph) {
    throw bad_input(job.origin_of("model.kind"),
                    fmt::format("the {} model needs labels, and a log of events has none", name_of(kind)),
                    R"(use kind = "sasrec", "hstu" or "two_tower")");
  }
  // A layer that reads a whole history would show each position the items after it.
  const auto reads_all = [](const Layer& layer) { return layer.op == "pool" || layer.op == "embedding"; };
  job.data.in_windows = kind != ModelKind::kTwoTower && std::ranges::none_of(job.model.layers, reads_all);
}

}  // namespace

void default_sizes(Job& job) {
  ModelSettings& model = job.model;
  const auto by_default = [&]<class T>(const char* key, T& field, const std::type_identity_t<T>& value) {
    if (!job.sets(key)) field = value;
  };
  if (model.kind == ModelKind::kMmoe) by_default("model.top", model.top, {32});
  if (model.kind == ModelKind::kTwoTower) {
    by_default("model.dim", model.dim, 64);
    by_default("model.hidden", model.hidden, {128});
    by_default("model.dropout", model.dropout, 0.2);
  } else if (retrieves(model.kind)) {
    by_default("model.blocks", model.blocks, 2);
    by_default("model.width", model.width, 64);
    by_default("model.heads", model.heads, 1);
    by_default("model.dropout", model.dropout, 0.5);
  }
}

void default_transformer(Job& job) {
  ModelSettings& model = job.model;
  if (!has_blocks(model.kind)) return;
  // SwiGLU has three matrices to a plain feed's two.
  if (model.feed == 0)
    model.feed = model.kind == ModelKind::kLlama ? round_up(8 * model.width / 3, 32) : 4 * model.width;
  if (model.head_dim == 0 && model.width % model.heads != 0) {
    throw bad_input(job.origin_of(job.sets("model.heads") ? "model.heads" : "model.width"),
                    fmt::format("model.width = {} does not divide into {} heads", model.width, model.heads),
                    "change one of them, or set model.head_dim");
  }
  if (model.head_dim == 0) model.head_dim = model.width / model.heads;
  if (model.kv_heads == 0) model.kv_heads = model.heads;
  if (model.heads % model.kv_heads != 0) {
    throw bad_input(
        job.origin_of("model.kv_heads"),
        fmt::format("model.kv_heads = {} does not divide model.heads = {}", model.kv_heads, model.heads));
  }
  if (model.rope_factor != 1 && model.rope_context == 0)
    throw bad_input(job.origin_of("model.rope_factor"), "model.rope_factor needs model.rope_context");
  if (job.data.synthetic == Synthetic::kSequences) job.data.vector_width = model.width;
}

optimizers::OptimizerSettings default_settings(const std::string& name, const ModelSettings& model,
                                               optimizers::WeightKind weights) {
  const optimizers::OptimizerKind& kind = optimizers::optimizer_kind(name);
  return {.kind = name,
          .rate = default_rate(kind.step_size, model, weights == optimizers::WeightKind::kTable),
          .betas = kind.betas.value_or(optimizers::OptimizerSettings().betas),
          .epsilon = kind.epsilon,
          .weight_decay = kind.weight_decay};
}

void match_data_to_model(Job& job) {
  const ModelKind kind = job.model.kind;
  const DataSpec& data = job.data;
  job.data.is_for_language_model =
      is_language_model(kind) || data.task == TaskKind::kNextByte || data.task == TaskKind::kNextToken;
  if (!data.is_synthetic() && !data.format && data.is_for_language_model) choose_text(job);
  const auto refuse = [&](const char* cause, const char* remedy) {
    const char* key = data.is_synthetic()       ? "data.synthetic"
                      : job.sets("data.format") ? "data.format"
                                                : "model.task";
    throw bad_input(job.origin_of(key), fmt::format("the {} model {}", name_of(kind), cause), remedy);
  };
  if (is_language_model(kind) && !data.is_text())
    refuse("reads only text", data.is_synthetic() ? R"(use synthetic = "bytes")"
                                                  : R"(use format = "text", or another model.kind)");
  if (data.is_text() && !is_language_model(kind) && !is_custom(kind))
    refuse("cannot read text", R"(use model.kind = "gpt")");
  if (data.synthetic == Synthetic::kSequences && kind != ModelKind::kEncoder && kind != ModelKind::kGraph)
    refuse("cannot read sequences", R"(use model.kind = "encoder")");
  match_events_to_model(job);
  if (data.context > 0 && !data.has_context() && !data.has_sequences()) {
    job.warnings.push_back(job.origin_of("model.context").text() +
                           ": model.context has no effect without text or sequences");
    job.data.context = 0;
  }
}

void default_optimizers(Job& job, double breadth) {
  default_optimizer(job, breadth, false);
  default_optimizer(job, breadth, true);
  steady_transformer(job);
  decay_hstu(job);
  if (!job.sets("optimizer.tables.final_rate") && job.optimizer.rate > 0) {
    job.table_optimizer.final_rate =
        job.optimizer.final_rate * (job.table_optimizer.rate / job.optimizer.rate);
  }
}

// Adam's moments are those of one batch size: a smaller batch's noisier gradients would take huge steps.
void carry_on_from(const ModelSpec& earlier, Job& job) {
  if (job.is_of_first_edition()) return;
  if (job.train.batch == 0) job.train.batch = earlier.batch;
  if (!job.train.negative_rate && earlier.negative_rate != 1) job.train.negative_rate = earlier.negative_rate;
}

void default_validation(Job& job) {
  // A slice of fewer rows would measure mostly noise. A trained model has more to lose without one.
  constexpr std::uint64_t kFewestRows = 100;
  constexpr std::uint64_t kFewestRowsWithInit = 50;
  DataSpec& data = job.data;
  if (job.is_of_first_edition() || (job.sets_length() && !job.watches_for_plateaus()) ||
      job.sets("data.valid") || data.follow || data.is_synthetic() || data.has_context() ||
      data.split == Split::kLast)
    return;
  data.valid.slice = {job.model.init ? kFewestRowsWithInit : kFewestRows, kMostRowsToRepeat};
}

double breadth_of(const Job& job, const Dataset& dataset) {
  if (job.is_of_first_edition() || has_blocks(job.model.kind) || dataset.schema.context > 0 ||
      dataset.schema.events)
    return 1;
  const Batch batch = dataset.train->read(data::sampling::evenly_spread(dataset.train->size(), 256));
  const auto squares = [](std::span<const float> values) {
    double sum = 0;
    for (const double value : values) sum += value * value;
    return sum;
  };
  double sum = squares(batch.numbers.span()) + squares(batch.values.span());
  for (const Bags& bags : batch.bags) {
    // A sequence is averaged, or weighed by attention.
    if (!dataset.schema.bags[static_cast<std::size_t>(&bags - batch.bags.data())].sequence.empty() &&
        job.tables.pooling != BagPooling::kSum) {
      sum += static_cast<double>(batch.size);
      continue;
    }
    for (std::size_t row = 0; row < batch.size; ++row) {
      const std::size_t items = bags.offsets[row + 1] - bags.offsets[row];
      const auto divisor =
          static_cast<double>(job.tables.pooling == BagPooling::kMean && items > 0 ? items : 1);
      sum += squares(bags.weights.span().subspan(bags.offsets[row], items)) / (divisor * divisor);
    }
  }
  return sum / static_cast<double>(batch.size) + static_cast<double>(dataset.schema.categories.size());
}

void complete_job(Job& job, const Dataset& dataset, const ModelGraph& graph) {
  job.data = dataset.spec;
  default_optimizers(job, breadth_of(job, dataset));
  if (dataset.schema.events) default_negatives(job, dataset.schema.events->items);
  TrainSettings& train = job.train;
  if (train.batch == 0) train.batch = default_batch(job, dataset);
  if (train.epochs == 0 && train.steps == 0 && !job.data.follow) default_length(job, dataset);
  default_stopping(job, dataset);
  lower_hstu_on_plateaus(job, dataset);
  const std::uint64_t context = dataset.schema.context;
  if (train.lanes == 0 && dataset.schema.events)
    train.lanes = std::min(std::bit_floor(train.batch), kUsualLanes);
  if (train.lanes == 0)
    train.lanes =
        context > 0 ? default_sequence_lanes(train.batch, context) : default_lanes(train.batch, graph);
}

}  // namespace lockstep
