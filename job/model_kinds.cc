// The built-in model kinds, each as the layer list that a user could have written.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "job/causality.h"
#include "job/model_spec.h"

namespace lockstep {
namespace {

using Names = std::vector<std::string>;
using Settings = std::map<std::string, LayerSetting>;

constexpr double kFactorScale = 0.01;
constexpr double kDlrmRowScale = 0.05;

// Each method adds layers, and returns the name of the last.
class Designer {
 public:
  Designer(const Job& job, const Schema& schema, Sums sums)
      : model_(job.model),
        damped_(sums == Sums::kDamped),
        where_(job.origin_of("model.kind")),
        outputs_(output_count(schema)),
        numbers_(schema.number_features()),
        categories_(schema.categories.size() + schema.bags.size()),
        entries_(schema.format == InputKind::kLibsvm),
        sequences_(schema.context > 0) {}

  std::vector<Layer> design() {
    switch (model_.kind) {
      case ModelKind::kLinear:
        sum_with_bias(first_order());
        break;
      case ModelKind::kFm:
      case ModelKind::kDeepFm:
        factorization_machine();
        break;
      case ModelKind::kDlrm:
        dlrm();
        break;
      case ModelKind::kMlp:
        linear("output", tower("hidden", flat_features(), model_.hidden), outputs_);
        break;
      case ModelKind::kEncoder:
        encoder();
        break;
      case ModelKind::kGpt:
        gpt();
        break;
      case ModelKind::kGraph:
        return model_.layers;
    }
    return std::move(layers_);
  }

 private:
  static LayerSetting whole(std::size_t count) { return static_cast<std::int64_t>(count); }

  std::string add(const std::string& name, const char* op, Names inputs, Settings settings = {}) {
    layers_.push_back({name, op, std::move(inputs), std::move(settings), where_});
    return name;
  }

  std::string linear(const std::string& name, const std::string& input, std::size_t width,
                     Settings settings = {}) {
    settings["width"] = whole(width);
    return add(name, "linear", {input}, std::move(settings));
  }

  std::string rectified(const std::string& name, const std::string& input, std::size_t width) {
    return add(name + ".relu", "relu", {linear(name, input, width)});
  }

  std::string joined(const std::string& name, const char* op, const Names& parts) {
    return parts.size() == 1 ? parts[0] : add(name, op, parts);
  }

  std::string dropped(const std::string& name, const std::string& input) {
    return model_.dropout > 0 ? add(name + ".dropout", "dropout", {input}, {{"rate", model_.dropout}})
                              : input;
  }

  std::string tower(const std::string& prefix, std::string input, const std::vector<std::uint64_t>& widths) {
    for (std::size_t i = 0; i < widths.size(); ++i) {
      const std::string name = fmt::format("{}.{}", prefix, i);
      input = dropped(name, rectified(name, input, widths[i]));
    }
    return input;
  }

  std::string table(const std::string& name, std::size_t dim, double scale, Settings settings = {}) {
    settings.insert({{"dim", whole(dim)}, {"init", scale}});
    return add(name, entries_ ? "bag" : "embedding", {}, std::move(settings));
  }

  void sum_with_bias(const Names& terms) { add("output", "bias", {joined("terms", "add", terms)}); }

  // A weight for each number and each id, from zero.
  Names first_order() {
    Names terms;
    if (numbers_ > 0)
      terms.push_back(linear("linear_numbers", "numbers", outputs_, {{"bias", false}, {"init", 0.0}}));
    if (entries_) terms.push_back(table("linear", outputs_, 0));
    if (categories_ > 0) terms.push_back(add("linear.sum", "sum", {table("linear", outputs_, 0)}));
    return terms;
  }

  std::string flat_features() {
    Names parts;
    if (categories_ > 0 || entries_) parts.push_back(table("embedding", model_.dim, kFactorScale));
    if (numbers_ > 0) parts.emplace_back("numbers");
    return joined("features", "concat", parts);
  }

  // A bag's row holds its sum, then its pairs.
  std::string half_of_bag(const char* name, std::size_t half) {
    return add(name, "slice", {"embedding"},
               {{"from", whole(half * model_.dim)}, {"width", whole(model_.dim)}});
  }

  // Damped, their weights start near zero, so that the pairs count only as far as they help.
  std::string scores_of_pairs(const std::string& pairs) {
    constexpr double kGateScale = 0.003;
    if (damped_) return linear("pairs.gate", pairs, outputs_, {{"bias", false}, {"init", kGateScale}});
    return outputs_ == 1 ? add("pairs.total", "total", {pairs})
                         : linear("pairs.classes", pairs, outputs_, {{"bias", false}});
  }

  void factorization_machine() {
    const bool deep = model_.kind == ModelKind::kDeepFm;
    Names terms = first_order();
    // A weight for each range of each number learns thresholds and bumps that a slope cannot.
    if (numbers_ > 0) {
      const std::string buckets = add("buckets", "buckets", {}, {{"dim", whole(outputs_)}, {"init", 0.0}});
      terms.push_back(damped_ ? add("buckets.mean", "mean", {buckets})
                              : add("buckets.sum", "sum", {buckets}));
    }
    Names deep_inputs;
    std::string pairs;
    if (entries_) {
      table("embedding", model_.dim, kFactorScale, {{"pairs", true}});
      pairs = half_of_bag("pairs", 1);
      if (deep) deep_inputs.push_back(half_of_bag("pooled", 0));
    } else {
      const bool has_pairs = categories_ + numbers_ > 1;
      if (categories_ > 0 && (has_pairs || deep))
        deep_inputs.push_back(table("embedding", model_.dim, kFactorScale));
      Names factors = deep_inputs;
      if (numbers_ > 0 && has_pairs)
        factors.push_back(add("number_factors", "vectors", {"numbers"},
                              {{"dim", whole(model_.dim)}, {"init", kFactorScale}}));
      if (numbers_ > 0) deep_inputs.emplace_back("numbers");
      if (has_pairs) pairs = add("pairs", "pairs", {joined("factors", "concat", factors)});
    }
    if (!pairs.empty()) {
      if (!deep) pairs = dropped("pairs", pairs);
      terms.push_back(scores_of_pairs(pairs));
    }
    if (deep) {
      const std::string hidden = tower("hidden", joined("features", "concat", deep_inputs), model_.hidden);
      terms.push_back(linear("deep", hidden, outputs_, {{"bias", false}}));
    }
    sum_with_bias(terms);
  }

  void dlrm() {
    if (entries_) {
      throw bad_input(where_, "dlrm pairs up columns, and libsvm data has none",
                      "use kind = \"deepfm\", \"fm\", \"mlp\" or \"linear\"");
    }
    Names vectors;
    Names top_inputs;
    if (numbers_ > 0) {
      const std::string name = fmt::format("bottom.{}", model_.bottom.size());
      vectors = {rectified(name, tower("bottom", "numbers", model_.bottom), model_.dim)};
      top_inputs = vectors;
    }
    if (categories_ > 0) vectors.push_back(table("embedding", model_.dim, kDlrmRowScale));
    // With no bottom tower, the top would see nothing of a column but its products with the others.
    if (numbers_ == 0) top_inputs = vectors;
    if (categories_ + (numbers_ > 0 ? 1 : 0) > 1)
      top_inputs.push_back(add("dots", "dots", {joined("vectors", "concat", vectors)}));
    const std::string top = tower("top", joined("features", "concat", top_inputs), model_.top);
    linear(fmt::format("top.{}", model_.top.size()), top, outputs_);
  }

  std::string each(const std::string& name, const std::string& input, std::size_t width,
                   Settings settings = {}) {
    settings["each"] = true;
    return linear(name, input, width, std::move(settings));
  }

  std::string attention(const std::string& block, const std::string& input, bool causal) {
    return add(block + "attention", "attention",
               {each(block + "qkv", input, 3 * model_.heads * model_.head_dim)},
               {{"heads", whole(model_.heads)}, {"causal", causal}});
  }

  // In a table, each column is a position.
  std::string encoder_input() {
    if (entries_) {
      throw bad_input(where_, "an encoder attends over columns, and libsvm data has none",
                      "use kind = \"deepfm\", \"fm\", \"mlp\" or \"linear\"");
    }
    if (sequences_) return "numbers";
    constexpr double kScale = 0.5;
    Names parts;
    if (categories_ > 0) parts.push_back(table("embedding", model_.width, kScale));
    if (numbers_ > 0) {
      const std::string slopes =
          add("number_vectors", "vectors", {"numbers"}, {{"dim", whole(model_.width)}, {"init", kScale}});
      parts.push_back(add("number_offsets", "bias", {slopes}));
    }
    return joined("columns", "concat", parts);
  }

  std::string encoder_block(const std::string& block, std::string x) {
    const std::string mixed = each(block + "out", attention(block, x, false), model_.width);
    x = add(block + "attended", "add",
            {x, dropped(block + "norm", add(block + "norm", "layer_norm", {mixed}))});
    const std::string up =
        dropped(block + "up", add(block + "up.relu", "relu", {each(block + "up", x, model_.feed)}));
    return add(block + "fed", "add",
               {x, add(block + "down.relu", "relu", {each(block + "down", up, model_.width)})});
  }

  void encoder() {
    std::string x = encoder_input();
    for (std::size_t i = 0; i < model_.blocks; ++i) x = encoder_block(fmt::format("blocks.{}.", i), x);
    add("output", "max", {each("head", x, outputs_)});
  }

  std::string gpt_block(const std::string& block, std::string x) {
    // What a block adds starts small, so that the sum over blocks does not grow with the depth.
    const auto residual = [&](const std::string& name, const std::string& input, std::size_t inputs) {
      const double scale = 1 / std::sqrt(static_cast<double>(2 * model_.blocks * inputs));
      return dropped(name, each(name, input, model_.width, {{"init", scale}}));
    };
    const std::string mixed = attention(block, add(block + "norm1", "layer_norm", {x}), true);
    x = add(block + "attended", "add", {x, residual(block + "out", mixed, model_.heads * model_.head_dim)});
    const std::string up = each(block + "up", add(block + "norm2", "layer_norm", {x}), model_.feed);
    return add(block + "fed", "add",
               {x, residual(block + "down", add(block + "up.gelu", "gelu", {up}), model_.feed)});
  }

  void gpt() {
    std::string x = dropped("tokens", add("tokens", "tokens", {}, {{"dim", whole(model_.width)}}));
    for (std::size_t i = 0; i < model_.blocks; ++i) x = gpt_block(fmt::format("blocks.{}.", i), x);
    each("head", add("norm", "layer_norm", {x}), outputs_, {{"tie", std::string("tokens")}, {"bias", false}});
  }

  const ModelSettings& model_;
  bool damped_;
  Origin where_;
  std::size_t outputs_;
  std::size_t numbers_;
  std::size_t categories_;  // Columns of bags too.
  bool entries_;
  bool sequences_;
  std::vector<Layer> layers_;
};

// A model's layers say how it pools, so that it predicts without its job.
std::vector<Layer> pooled(std::vector<Layer> layers, const TableSettings& tables, const Schema& schema) {
  if (schema.bags.empty() || tables.pooling != BagPooling::kMean) return layers;
  for (Layer& layer : layers) {
    if (layer.op == "embedding") layer.settings.try_emplace("reduce", std::string("mean"));
  }
  return layers;
}

}  // namespace

ModelSpec design_model(const Job& job, const Schema& schema, Sums sums) {
  if (schema.format != InputKind::kLibsvm && schema.context == 0 && schema.numbers.empty() &&
      schema.categories.empty() && schema.bags.empty()) {
    throw bad_input(job.origin_of("data.train"), "no column is left to learn from",
                    "name some in data.numbers or data.categories");
  }
  Schema stored = schema.canonical();
  stored.decimal = job.data.decimal;
  ModelSpec model{stored, pooled(Designer(job, stored, sums).design(), job.tables, stored)};
  if (schema.format == InputKind::kText && !job.is_of_first_edition()) make_causal(model);
  return model;
}

std::optional<Sums> sums_of(const ModelSpec& model) {
  const auto has = [&](const char* name) { return std::ranges::count(model.layers, name, &Layer::name) > 0; };
  if (has("pairs.gate") || has("buckets.mean")) return Sums::kDamped;
  if (has("pairs") || has("buckets.sum")) return Sums::kPlain;
  return std::nullopt;
}

}  // namespace lockstep
