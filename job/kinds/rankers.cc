// The kinds that score a row of a table.
#include <fmt/format.h>

#include <algorithm>

#include "job/kinds/designer.h"

namespace lockstep::kinds {
namespace {

constexpr double kDlrmRowScale = 0.05;

void sum_with_bias(Designer& design, const Names& terms) {
  design.add("output", "bias", {design.joined("terms", "add", terms)});
}

// A weight for each number and each id, from zero.
Names first_order(Designer& design) {
  Names terms;
  if (design.numbers > 0)
    terms.push_back(
        design.linear("linear_numbers", "numbers", design.outputs, {{"bias", false}, {"init", 0.0}}));
  if (design.entries) terms.push_back(design.table("linear", design.outputs, 0));
  if (design.categories > 0)
    terms.push_back(design.add("linear.sum", "sum", {design.table("linear", design.outputs, 0)}));
  return terms;
}

// A bag's row holds its sum, then its pairs.
std::string half_of_bag(Designer& design, const char* name, std::size_t half) {
  return design.add(name, "slice", {"embedding"},
                    {{"from", whole(half * design.model.dim)}, {"width", whole(design.model.dim)}});
}

// Damped, their weights start near zero, so that the pairs count only as far as they help.
std::string scores_of_pairs(Designer& design, const std::string& pairs) {
  constexpr double kGateScale = 0.003;
  if (design.damped)
    return design.linear("pairs.gate", pairs, design.outputs, {{"bias", false}, {"init", kGateScale}});
  return design.outputs == 1 ? design.add("pairs.total", "total", {pairs})
                             : design.linear("pairs.classes", pairs, design.outputs, {{"bias", false}});
}

Names id_columns_of(const Schema& schema) {
  Names columns = schema.categories;
  std::ranges::transform(schema.bags, std::back_inserter(columns), &BagColumn::name);
  return columns;
}

// Every pair counts, with no weight that could start at zero. So the columns that were added to an earlier
// model have a table of their own, whose rows do.
Names factors_of_categories(Designer& design) {
  constexpr const char* kAdded = "embedding.added";
  Names first = id_columns_of(design.schema);
  Names added;
  if (design.earlier != nullptr) {
    Names original = id_columns_of(design.earlier->schema);
    if (const Layer* layer = design.earlier_layer(kAdded);
        layer != nullptr && layer->settings.contains("columns")) {
      for (const std::string& name : std::get<Names>(layer->settings.at("columns")))
        std::erase(original, name);
    }
    const auto rest = std::ranges::stable_partition(
        first, [&](const std::string& name) { return std::ranges::count(original, name) > 0; });
    added.assign(rest.begin(), rest.end());
    first.erase(rest.begin(), rest.end());
  }
  if (added.empty()) return {design.table("embedding", design.model.dim, kFactorScale)};
  Names tables;
  if (!first.empty())
    tables.push_back(design.table("embedding", design.model.dim, kFactorScale, {{"columns", first}}));
  tables.push_back(design.table(kAdded, design.model.dim, 0, {{"columns", added}}));
  return tables;
}

// The column of categories that shares its ids with a sequence, or none.
Names candidate_for(const Schema& schema, const std::string& sequence) {
  for (const std::vector<std::string>& list : schema.shared) {
    const auto found = std::ranges::find_first_of(list, schema.categories);
    if (found != list.end() && std::ranges::count(list, sequence) > 0) return {*found};
  }
  return {};
}

// Adds the layers' names to `parts`: the sequence's items, weighed by how each bears on the row's candidate,
// and their product with it. Where no column is the candidate, all the row's other features stand for it.
void add_interest(Designer& design, const std::string& name, const std::string& column,
                  const std::string& features, Names& parts) {
  constexpr std::size_t kUnitWidth = 32;
  const auto tied = [&](Settings settings) {
    settings["dim"] = whole(design.model.dim);
    const auto owner = std::ranges::find_if(
        design.layers, [](const Layer& layer) { return layer.op == "embedding" || layer.op == "sequence"; });
    settings.insert(owner == design.layers.end() ? Settings::value_type("init", kFactorScale)
                                                 : Settings::value_type("tie", owner->name));
    return settings;
  };
  Names columns;
  for (const BagColumn& bag : design.schema.bags) {
    if (bag.sequence == column)
      columns.push_back(design.add(fmt::format("{}.{}", name, columns.size()), "sequence", {},
                                   tied({{"column", bag.name}})));
  }
  const std::string items = design.joined(name + ".items", "add", columns);
  const Names candidate = candidate_for(design.schema, column);
  const std::string query =
      !candidate.empty() ? design.add(name + ".query", "embedding", {}, tied({{"columns", candidate}}))
      : features.empty() ? design.add(name + ".query", "pool", {items}, {{"reduce", std::string("last")}})
                         : design.linear(name + ".query", features, design.model.dim);
  const std::string pairs =
      design.add(name + ".pairs", "concat",
                 {items, query, design.add(name + ".difference", "subtract", {items, query}),
                  design.add(name + ".product", "multiply", {items, query})});
  const std::string unit =
      design.add(name + ".unit.relu", "relu", {design.linear(name + ".unit", pairs, kUnitWidth)});
  const std::string weighted =
      design.add(name + ".weighted", "multiply", {items, design.linear(name + ".weights", unit, 1)});
  parts.push_back(design.add(name, "pool", {weighted}, {{"reduce", std::string("mean")}}));
  parts.push_back(design.add(name + ".match", "multiply", {name, query}));
}

}  // namespace

void linear_model(Designer& design) { sum_with_bias(design, first_order(design)); }

void factorization_machine(Designer& design) {
  const bool deep = design.model.kind == ModelKind::kDeepFm;
  Names terms = first_order(design);
  // A weight for each range of each number learns thresholds and bumps that a slope cannot.
  if (design.numbers > 0) {
    const std::string buckets =
        design.add("buckets", "buckets", {}, {{"dim", whole(design.outputs)}, {"init", 0.0}});
    terms.push_back(design.damped ? design.add("buckets.mean", "mean", {buckets})
                                  : design.add("buckets.sum", "sum", {buckets}));
  }
  Names deep_inputs;
  std::string pairs;
  if (design.entries) {
    design.table("embedding", design.model.dim, kFactorScale, {{"pairs", true}});
    pairs = half_of_bag(design, "pairs", 1);
    if (deep) deep_inputs.push_back(half_of_bag(design, "pooled", 0));
  } else {
    const bool has_pairs = design.categories + design.numbers > 1;
    if (design.categories > 0 && (has_pairs || deep)) deep_inputs = factors_of_categories(design);
    Names factors = deep_inputs;
    if (design.numbers > 0 && has_pairs)
      factors.push_back(design.add("number_factors", "vectors", {"numbers"},
                                   {{"dim", whole(design.model.dim)}, {"init", kFactorScale}}));
    if (design.numbers > 0) deep_inputs.emplace_back("numbers");
    if (has_pairs) pairs = design.add("pairs", "pairs", {design.joined("factors", "concat", factors)});
  }
  if (!pairs.empty()) {
    if (!deep) pairs = design.dropped("pairs", pairs);
    terms.push_back(scores_of_pairs(design, pairs));
  }
  if (deep) {
    const std::string hidden =
        design.tower("hidden", design.joined("features", "concat", deep_inputs), design.model.hidden);
    terms.push_back(design.linear("deep", hidden, design.outputs, {{"bias", false}}));
  }
  sum_with_bias(design, terms);
}

void dlrm(Designer& design) {
  design.expect_columns("dlrm pairs up columns");
  Names vectors;
  Names top_inputs;
  if (design.numbers > 0) {
    const std::string name = fmt::format("bottom.{}", design.model.bottom.size());
    vectors = {
        design.rectified(name, design.tower("bottom", "numbers", design.model.bottom), design.model.dim)};
    top_inputs = vectors;
  }
  if (design.categories > 0) vectors.push_back(design.table("embedding", design.model.dim, kDlrmRowScale));
  // With no bottom tower, the top would see nothing of a column but its products with the others.
  const Layer* earlier_top =
      design.earlier_layer(design.earlier_layer("features") != nullptr ? "features" : "top.0");
  const bool top_saw_rows =
      earlier_top != nullptr && std::ranges::count(earlier_top->inputs, "embedding") > 0;
  if (design.numbers == 0 || top_saw_rows) top_inputs = vectors;
  if (design.categories + (design.numbers > 0 ? 1 : 0) > 1)
    top_inputs.push_back(design.add("dots", "dots", {design.joined("vectors", "concat", vectors)}));
  const std::string top =
      design.tower("top", design.joined("features", "concat", top_inputs), design.model.top);
  design.linear(fmt::format("top.{}", design.model.top.size()), top, design.outputs);
}

void mlp(Designer& design) {
  design.linear("output", design.tower("hidden", design.flat_features(), design.model.hidden),
                design.outputs);
}

void dcn(Designer& design) {
  const std::string features = design.flat_features();
  const std::size_t width = (design.entries ? 1 : design.categories) * design.model.dim + design.numbers;
  std::string x = features;
  for (std::size_t i = 0; i < design.model.cross; ++i) {
    const std::string name = fmt::format("cross.{}", i);
    const std::string product =
        design.add(name + ".product", "multiply", {design.linear(name, x, width), features});
    x = design.add(fmt::format("{}.sum", name), "add", {product, x});
  }
  Names parts{x};
  if (!design.model.hidden.empty()) parts.push_back(design.tower("hidden", features, design.model.hidden));
  design.linear("output", design.joined("both", "concat", parts), design.outputs);
}

void din(Designer& design) {
  const Schema& schema = design.schema;
  if (schema.sequences().empty()) {
    throw bad_input(design.where, "din attends over a history, and the data has none",
                    R"(name its column under [data], as in sequences = { history = "|" })");
  }
  Names columns = schema.categories;
  for (const BagColumn& bag : schema.bags) {
    if (bag.sequence.empty()) columns.push_back(bag.name);
  }
  Names parts;
  if (!columns.empty())
    parts.push_back(design.table("embedding", design.model.dim, kFactorScale, {{"columns", columns}}));
  if (design.numbers > 0) parts.emplace_back("numbers");
  const std::string features = parts.empty() ? "" : design.joined("features", "concat", parts);
  parts.assign(parts.empty() ? 0 : 1, features);
  for (std::size_t i = 0; i < schema.sequences().size(); ++i)
    add_interest(design, fmt::format("interest.{}", i), schema.bags[schema.sequences()[i]].name, features,
                 parts);
  design.linear("output", design.tower("hidden", design.add("all", "concat", parts), design.model.hidden),
                design.outputs);
}

void mmoe(Designer& design) {
  const ModelSettings& model = design.model;
  if (model.hidden.empty()) throw bad_input(design.where, "the experts of mmoe need a layer in model.hidden");
  const std::string features = design.flat_features();
  Names experts(model.experts);
  for (std::size_t i = 0; i < experts.size(); ++i)
    experts[i] = design.tower(fmt::format("experts.{}", i), features, model.hidden);
  design.add("experts", "concat", experts);
  Names scores;
  for (const LearningTask& task : design.schema.tasks) {
    const std::string name = fmt::format("tasks.{}.", scores.size());
    design.add(name + "shares", "softmax", {design.linear(name + "gate", features, model.experts)});
    design.add(name + "column", "reshape", {name + "shares"},
               {{"shape", std::vector<std::int64_t>{std::ssize(experts), 1}}});
    const std::string mixed = design.add(
        name + "mixed", "sum", {design.add(name + "weighted", "multiply", {"experts", name + "column"})});
    scores.push_back(design.linear(name + "output", design.tower(name + "top", mixed, model.top),
                                   task.scores(), {{"bias", false}}));
  }
  design.add("output", "bias", {design.joined("scores", "concat", scores)});
}

}  // namespace lockstep::kinds
