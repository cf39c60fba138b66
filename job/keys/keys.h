#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>

#include "data/formats/file_format.h"
#include "job/defaults.h"
#include "job/job.h"
#include "ops/kernels/segment_kernels.h"
#include "ops/layers/layer.h"
#include "store/optimizers/kinds.h"

// The one list of a job file's keys. The reader and the writer both walk it.
namespace lockstep::keys {

struct Count {
  std::uint64_t least = 0;
  std::uint64_t most = std::numeric_limits<std::int64_t>::max();
};

// In [0, limit), or without 0 if it is `positive`.
struct Real {
  double limit = 1e30;
  bool positive = false;
  bool with_limit = false;  // Whether the limit itself is allowed.
};

struct Paths {
  bool are_watched = false;  // Then they need match nothing yet, and stay as they are.
};
struct Folder {};
// A list that is written as its item, if it has only one.
struct OneOrMany {};
// One word sets two fields of a DataSpec: the kind of split, and its column.
struct SplitWord {};
// One table sets two: the columns of the user and of the item.
struct EventColumns {};
inline constexpr std::string_view kGroupPrefix = "group:";

// The words that a key may have; for an enum, in its order.
using Choices = std::span<const std::string_view>;
inline constexpr std::string_view kModelKinds[] = {"linear",  "fm",   "deepfm", "dlrm", "mlp",  "graph",
                                                   "encoder", "gpt",  "dcn",    "din",  "mmoe", "two_tower",
                                                   "sasrec",  "hstu", "torch",  "llama"};
inline constexpr std::string_view kTasks[] = {"binary",    "multiclass", "regression",
                                              "next_byte", "next_item",  "next_token"};
inline constexpr std::string_view kTokenTypes[] = {"u16", "u32"};
inline constexpr std::string_view kPrecisions[] = {"fp32", "tf32", "bf16"};
inline constexpr std::string_view kSchedules[] = {"constant", "cosine", "linear", "plateau"};
inline constexpr std::string_view kScalings[] = {"none", "standard", "log"};
inline constexpr std::string_view kSplits[] = {"tail", "random", "group:COLUMN", "time", "last"};
inline constexpr std::string_view kNegatives[] = {"all", "batch"};
inline constexpr std::string_view kBadRows[] = {"error", "skip"};
inline constexpr std::string_view kUnseen[] = {"error", "allow"};
inline constexpr std::string_view kSynthetic[] = {"none", "clicks", "sequences", "bytes"};
inline constexpr std::string_view kDevices[] = {"auto", "cpu", "cuda"};
inline constexpr std::string_view kReductions[] = {"sharded", "coordinator"};
inline constexpr std::string_view kTableMemories[] = {"device", "host"};
inline constexpr std::string_view kBagPoolings[] = {"sum", "mean"};

inline constexpr std::uint64_t kMaxContext = std::uint64_t{1} << 16;
inline constexpr std::size_t kMaxOptimizerGroups = 64;
inline constexpr std::uint64_t kMaxStaleness = 16;
inline constexpr std::uint64_t kMaxEpochs = 1'000'000;
inline constexpr std::uint64_t kMaxWorkers = 1024;
inline constexpr std::uint64_t kMaxDevices = 512;
inline constexpr std::uint64_t kMaxThreads = 1024;
inline constexpr std::uint64_t kMaxSyntheticSamples = std::uint64_t{1} << 32;

// A visitor is called as visit(key, field, how), and visit.only_if(applies, reason) says whether the keys
// after it have any effect.
template <class Visitor, class Data>
void visit_table_reading(Visitor& visit, Data& data) {
  visit("data.separator", data.dialect.separator);
  visit("data.quote", data.dialect.quote);
  visit("data.escape", data.dialect.escape);
  visit("data.decimal", data.decimal, std::string_view(".,"));
  visit("data.unseen", data.allows_unseen, Choices(kUnseen));
}

template <class Visitor, class Files>
void visit_token_files(Visitor& visit, Files& files) {
  visit("data.token_type", files.type, Choices(kTokenTypes));
  visit("data.text", files.text);
  visit("data.prompt", files.prompt);
  visit("data.answer", files.answer);
}

template <class Visitor, class Data>
void visit_data(Visitor& visit, Data& data) {
  visit.only_if(true);
  visit("data.synthetic", data.synthetic, Choices(kSynthetic));
  visit.only_if(data.is_synthetic(), "without data.synthetic");
  visit("data.samples", data.samples, Count{1, kMaxSyntheticSamples});
  visit.only_if(!data.is_synthetic(), "on synthetic data");
  visit("data.follow", data.follow);
  visit("data.train", data.train, Paths{data.follow});
  visit.only_if(data.follow, "without data.follow");
  visit("data.replay", data.replay, Folder{});
  visit.only_if(!data.is_synthetic(), "on synthetic data");
  visit("data.test", data.test, Paths{});
  visit("data.format", data.format, data::formats::file_format_names());
  visit("data.encoding", data.dialect.encoding);
  visit("data.tokenizer", data.tokenizer, Folder{});
  visit("data.end_token", data.end_token);
  visit_token_files(visit, data.token_files);
  if (!data.is_synthetic()) visit.only_if(!data.is_text() || data.format == kJsonLines, "on text");
  visit_table_reading(visit, data);
  visit("data.columns", data.columns);
  visit("data.label", data.label, OneOrMany{});
  visit("data.positive", data.positive);
  visit("data.numbers", data.numbers);
  visit("data.categories", data.categories);
  visit("data.ignore", data.ignore);
  visit("data.scale", data.scale);
  visit("data.missing", data.missing);
  visit("data.weight", data.weight);
  visit("data.group", data.group);
  visit("data.bags", data.bags);
  visit("data.bag_weights", data.bag_weights);
  visit("data.sequences", data.sequences);
  visit("data.sides", data.sides);
  visit("data.vectors", data.vectors);
  visit("data.time", data.time);
  visit("data.events", data, EventColumns{});
  visit("data.keep_text", data.keep_text);
  visit("data.bad_rows", data.skip_bad_rows, Choices(kBadRows));
  visit.only_if(true);
  visit("data.shuffle", data.shuffle);
  visit("data.holdout", data.holdout, Real{1});
  visit("data.valid", data.valid);
  visit.only_if(data.is_split() || data.time || data.is_event_log(),
                "without data.holdout, or a fraction in data.valid");
  visit("data.split", data, SplitWord{});
}

template <class Visitor, class Model>
void visit_model(Visitor& visit, Model& model) {
  using enum ModelKind;
  visit("model.kind", model.kind, Choices(kModelKinds));
  const std::string reason = "on a " + name_of(model.kind) + " model";
  const Count width{1, kMaxLayerWidth};
  const bool transformer = has_blocks(model.kind);
  const bool has_hidden = model.kind == kDeepFm || model.kind == kMlp || model.kind == kDcn ||
                          model.kind == kDin || model.kind == kMmoe || model.kind == kTwoTower;
  visit.only_if(model.kind != kLinear && !is_custom(model.kind) && !transformer, reason);
  visit("model.dim", model.dim, width);
  visit.only_if(has_hidden, reason);
  visit("model.hidden", model.hidden, width);
  visit.only_if(model.kind == kDlrm, reason);
  visit("model.bottom", model.bottom, width);
  visit.only_if(model.kind == kDlrm || model.kind == kMmoe, reason);
  visit("model.top", model.top, width);
  visit.only_if(model.kind == kDcn, reason);
  visit("model.cross", model.cross, Count{1, 32});
  visit.only_if(model.kind == kMmoe, reason);
  visit("model.experts", model.experts, Count{2, 64});
  visit.only_if(has_hidden || model.kind == kDlrm, reason);
  visit("model.batch_norm", model.batch_norm);
  visit.only_if(transformer, reason);
  visit("model.blocks", model.blocks, Count{1, kMaxBlocks});
  visit("model.width", model.width, width);
  visit("model.heads", model.heads, width);
  visit("model.head_dim", model.head_dim, width);
  visit.only_if(transformer && model.kind != kHstu, reason);
  visit("model.feed", model.feed, width);
  visit.only_if(is_language_model(model.kind), reason);
  visit("model.positions", model.positions, width);
  visit("model.norm_epsilon", model.norm_epsilon, Real{.limit = 1, .positive = true});
  visit("model.tie", model.tie);
  visit.only_if(model.kind == kLlama, reason);
  visit("model.kv_heads", model.kv_heads, width);
  visit("model.rope_base", model.rope_base, Real{});
  visit("model.rope_factor", model.rope_factor, Real{});
  visit("model.rope_context", model.rope_context, width);
  visit.only_if(model.kind != kLinear && !is_custom(model.kind), reason);
  visit("model.dropout", model.dropout, Real{1});
  visit.only_if(model.kind == kGraph, reason);
  visit("model.layer", model.layers);
  visit.only_if(model.kind == kTorch, reason);
  visit("model.program", model.program, Folder{});
}

template <class Visitor, class Optimizer>
void visit_optimizer(Visitor& visit, const std::string& table, Optimizer& optimizer) {
  visit.only_if(true);
  visit(table + "kind", optimizer.kind, optimizers::optimizer_names());
  visit(table + "rate", optimizer.rate, Real{});
  const optimizers::OptimizerKind& kind = optimizers::optimizer_kind(optimizer.kind);
  const std::string reason = "with " + optimizer.kind;
  visit.only_if(kind.has_momentum, reason);
  visit(table + "momentum", optimizer.momentum, Real{1});
  visit.only_if(kind.betas.has_value(), reason);
  visit(table + "betas", optimizer.betas, Real{1});
  visit.only_if(kind.has_epsilon(), reason);
  visit(table + "epsilon", optimizer.epsilon, Real{.positive = true});
  visit.only_if(kind.has_penalties, reason);
  visit(table + "l1", optimizer.l1, Real{});
  visit(table + "l2", optimizer.l2, Real{});
  visit.only_if(true);
  visit(table + "weight_decay", optimizer.weight_decay, Real{});
  visit(table + "clip", optimizer.clip, Real{});
  visit(table + "warmup", optimizer.warmup, Count{});
  visit(table + "schedule", optimizer.schedule, Choices(kSchedules));
  visit.only_if(optimizer.schedule != optimizers::Schedule::kConstant, "with a constant schedule");
  visit(table + "final_rate", optimizer.final_rate, Real{});
  visit.only_if(optimizer.schedule == optimizers::Schedule::kPlateau, "without schedule = \"plateau\"");
  visit(table + "plateau_factor", optimizer.plateau_factor, Real{.limit = 1, .positive = true});
}

// Which of a group's keys have an effect depends on the weights that it matches, so all are kept.
template <class Visitor>
struct KeepingAll {
  Visitor& visit;

  void only_if(bool /*applies*/, const std::string& /*reason*/ = {}) const {}
  template <class Field, class... How>
  void operator()(const std::string& key, Field& field, const How&... how) const {
    visit(key, field, how...);
  }
};

template <class Visitor, class Group>
void visit_group(Visitor& visit, const std::string& table, Group& group) {
  visit(table + "match", group.match);
  visit(table + "frozen", group.frozen);
  KeepingAll<Visitor> all{visit};
  visit_optimizer(all, table, group.settings);
}

// `between_optimizers` runs once [optimizer] is known, before [optimizer.tables].
template <class Visitor, class AJob, class Hook>
void visit_job(Visitor& visit, AJob& job, const Hook& between_optimizers) {
  visit.only_if(true);
  visit("name", job.name);
  visit("seed", job.data.seed, Count{});
  visit("edition", job.data.edition, Count{kFirstEdition, kLatestEdition});
  visit_data(visit, job.data);
  visit.only_if(true);
  visit("model.task", job.data.task, Choices(kTasks));
  visit("model.tasks", job.data.tasks);
  visit("model.context", job.data.context, Count{1, kMaxContext});
  visit("model.vocab", job.data.vocabulary, Count{2, kMaxVocabulary});
  visit("model.init", job.model.init, Folder{});
  visit.only_if(job.data.is_event_log(), "without data.events");
  visit("model.negatives", job.model.negatives);
  visit.only_if(true);
  visit_model(visit, job.model);

  visit.only_if(true);
  visit("tables.min_count", job.tables.min_count, Count{1});
  visit("tables.expire_after", job.tables.expire_after, Count{1});
  visit("tables.max_rows", job.tables.max_rows, Count{1});
  visit("tables.max_counted", job.tables.max_counted, Count{1});
  visit("tables.memory", job.tables.memory, Choices(kTableMemories));
  visit("tables.pooling", job.tables.pooling, Choices(kBagPoolings));
  visit("tables.shared", job.tables.shared);

  visit.only_if(true);
  visit("train.batch", job.train.batch, Count{1, kMaxBatch});
  visit("train.epochs", job.train.epochs, Count{1, kMaxEpochs});
  visit("train.steps", job.train.steps, Count{1});
  visit("train.lanes", job.train.lanes, Count{1, kernel::kMaxLanes});
  visit("train.precision", job.train.precision, Choices(kPrecisions));
  visit("train.recompute", job.train.recompute);
  visit("train.staleness", job.train.staleness);
  visit("train.negative_rate", job.train.negative_rate,
        Real{.limit = 1, .positive = true, .with_limit = true});
  visit("train.eval_every", job.train.eval_every, Count{1});
  visit("train.early_stop.metric", job.train.early_stop.metric);
  visit("train.early_stop.patience", job.train.early_stop.patience, Count{1});

  visit_optimizer(visit, "optimizer.", job.optimizer);
  visit.only_if(true);
  visit("optimizer.plateau_patience", job.plateau_patience, Count{1});
  visit("optimizer.group", job.groups);
  between_optimizers();
  visit_optimizer(visit, "optimizer.tables.", job.table_optimizer);

  visit.only_if(true);
  visit("cluster.workers", job.cluster.workers, Count{1, kMaxWorkers});
  visit("cluster.min_workers", job.cluster.min_workers, Count{1, kMaxWorkers});
  visit("cluster.threads", job.cluster.threads, Count{0, kMaxThreads});
  visit("cluster.device", job.cluster.device, Choices(kDevices));
  visit("cluster.devices", job.cluster.devices, Count{1, kMaxDevices});
  visit("cluster.reduce", job.cluster.reduce, Choices(kReductions));
  visit("cluster.replicas", job.cluster.replicas, Count{1, 2});
  visit("cluster.stall_after", job.cluster.stall_after);
  visit("cluster.stream_weights", job.cluster.stream_weights);
  visit("cluster.mixed", job.cluster.mixed);
  visit("cluster.double_check", job.cluster.double_check, Real{.limit = 1, .with_limit = true});
  visit("output.dir", job.output.dir, Folder{});
  visit("output.checkpoint_every", job.output.checkpoint_every);
  visit("output.keep", job.output.keep, Count{1});
  visit("output.export_every", job.output.export_every);
}

}  // namespace lockstep::keys
