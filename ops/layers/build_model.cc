#include "ops/layers/build_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "ops/compiler/gradients.h"
#include "ops/layers/catalogue.h"
#include "ops/primitives/ops.h"

namespace lockstep::layers {
namespace {

using Role = LayerKind::Role;

const std::vector<LayerKind>& catalogue() {
  static const std::vector<LayerKind> kinds = [] {
    std::vector<LayerKind> all;
    for (const auto family : {input_layers, dense_layers, elementwise_layers, shape_layers, reduction_layers,
                              sequence_layers, result_layers})
      std::ranges::copy(family(), std::back_inserter(all));
    return all;
  }();
  return kinds;
}

const LayerKind& kind_of(const Layer& layer) {
  const auto found = std::ranges::find(catalogue(), layer.op, &LayerKind::name);
  if (found != catalogue().end()) return *found;
  std::vector<std::string> names(catalogue().size());
  std::ranges::transform(catalogue(), names.begin(), &LayerKind::name);
  throw bad_input(layer.where, fmt::format("unknown op {}", quoted_text(layer.op)), suggest(layer.op, names));
}

bool is_loss_or_output(const Layer& layer) {
  const auto found = std::ranges::find(catalogue(), layer.op, &LayerKind::name);
  return found != catalogue().end() && (found->role == Role::kLoss || found->role == Role::kOutput);
}

// The scores of tokens are never stored whole.
void expect_within_limits(const Layer& layer, Value result, bool scores_tokens) {
  if (result.shape().size() > kMaxRank)
    throw mistake_in(layer, fmt::format("its result has {} dimensions, and the limit is {}",
                                        result.shape().size(), kMaxRank));
  for (const auto& [width, limit] :
       {std::pair(result.dim(), kMaxLayerWidth), {scores_tokens ? 0 : result.width(), kMaxValueWidth}}) {
    if (width <= limit) continue;
    throw mistake_in(layer, fmt::format("its result is {} wide, and the limit is {}", with_commas(width),
                                        with_commas(limit)));
  }
}

// Tables that are read with the same ids get one source.
void share_sources(WeightLayout& layout) {
  const std::vector<IdSource> own = std::exchange(layout.sources, {});
  for (TableSpec& table : layout.tables) {
    const IdSource& source = own[table.source];
    table.source = static_cast<size_t>(std::ranges::find(layout.sources, source) - layout.sources.begin());
    if (table.source == layout.sources.size()) layout.sources.push_back(source);
  }
}

class ModelBuilder {
 public:
  ModelBuilder(const Features& features, const Head& head, std::uint64_t seed)
      : context_{*graph_, features, head, seed, model_.weights} {}

  // Returns the layer's number.
  size_t add(const Layer& layer, bool gives_scores) {
    const LayerKind& kind = kind_of(layer);
    const std::vector<size_t> read = inputs_of(layer, kind);
    Values inputs;
    for (const size_t number : read) {
      added_[number].is_used = true;
      inputs.push_back(added_[number].value);
    }
    if (number_of(layer.name)) throw mistake_in(layer, "an earlier layer has this name");

    graph_->label = {added_.size()};
    context_.weight_of = [&](const std::string& name) { return added_[earlier(name, layer)].weight; };
    context_.table_of = [&](const std::string& name) { return added_[earlier(name, layer)].table; };
    Declaration declaration(context_, layer, inputs, gives_scores);
    Value result;
    try {
      result = kind.add(declaration);
    } catch (const std::invalid_argument& misfit) {
      throw mistake_in(layer, misfit.what());
    }
    declaration.refuse_unread_settings();
    if (kind.role == Role::kLoss) {
      losses_.push_back(std::exchange(result, inputs[0]));
    } else if (kind.role == Role::kOutput) {
      add_output(layer, result);
    }
    if (result.shape().empty()) result = ir::reshape(result, {1});
    expect_within_limits(layer, result, gives_scores && context_.head.is_of_tokens);
    if (gives_scores) scores_ = ir::per_sample(floats(result));
    added_.push_back({layer.where, result, declaration.weight(), declaration.table(),
                      gives_scores || is_loss_or_output(layer)});
    model_.layers.push_back({layer.name, layer.op, result.shape(), ir::is_ragged(result.level()), read,
                             declaration.columns(), model_.weights.parameters.size()});
    return added_.size() - 1;
  }

  ModelGraph finish(const Layer& last) {
    for (size_t i = 0; i < added_.size(); ++i) {
      if (added_[i].is_used) continue;
      throw bad_input(added_[i].where,
                      fmt::format("no later layer reads layer {}", quoted_text(model_.layers[i].name)),
                      "name it as an input, or remove it");
    }
    graph_->label = {};
    const std::optional<std::uint32_t>& items = context_.head.items;
    Value loss = items ? next_item_loss(last, *items)
                       : Declaration(context_, last, {}, true).loss_of(scores_, "the last layer");
    if (context_.head.is_of_tokens) model_.token_loss = loss.id();
    model_.cache_floats = context_.cache_floats;
    if (!learns(scores_)) throw mistake_in(last, "the model has no weights to learn");
    if (kind_of(last).role == Role::kScores) {
      if (losses_.empty())
        throw mistake_in(last, "the model has no loss", "add one, or leave this layer out");
      loss = {};
    }
    for (const Value term : losses_) loss = loss ? loss + term : term;
    outputs_.insert(outputs_.begin(), {loss, at_last_position(scores_)});
    graph_->set_results(outputs_);
    refuse_labels_in_outputs(last);
    refuse_repeated_keys(last);
    model_.graph = graph_;
    model_.positions = context_.head.positions;
    model_.longest = context_.features.longest;
    model_.runs_lane_by_lane =
        std::ranges::any_of(model_.layers, &ModelGraph::LayerShape::is_ragged) ||
        std::ranges::any_of(model_.weights.sources, [](const IdSource& source) { return source.size() > 1; });
    share_sources(model_.weights);
    return std::move(model_);
  }

 private:
  struct Added {
    Origin where;
    Value value;
    Value weight;
    std::optional<size_t> table;
    bool is_used = false;
  };

  // Softmax cross-entropy over the candidates, where an item's score is its row times the last layer.
  Value next_item_loss(const Layer& last, std::uint32_t column) {
    WeightLayout& layout = model_.weights;
    size_t table = 0;
    while (table < layout.tables.size() && std::ranges::count(layout.columns_of(table), column) == 0) ++table;
    if (table == layout.tables.size()) {
      throw mistake_in(last, "no layer reads the items",
                       fmt::format(R"(start with op = "sequence" and column = {})",
                                   quoted_text(context_.features.categories[column])));
    }
    const Value query =
        ir::flatten(context_.head.learns_at_each_position ? scores_ : at_last_position(scores_));
    if (const TableSpec& items = layout.tables[table]; query.width() != items.width) {
      throw mistake_in(last,
                       fmt::format("the last layer is {} wide, but the rows of {} are {} wide", query.width(),
                                   quoted_text(items.name), items.width),
                       fmt::format("end with op = \"linear\" and width = {}", items.width));
    }
    model_.item_table = table;
    ir::LookupShape next = read_table(layout, table, {kNextItems}, 1);
    next.level = query.level();
    const Value row =
        ir::lookup(ir::table_input(*graph_), next, ir::Ids::kOnePerColumn, kernel::Reduction::kSum);
    const Value own = ir::reshape(ir::sum(query * row, 0), {});
    const Value weight = ir::sample_weight(*graph_);
    const Value gradient = ir::loss_gradient(*graph_) * weight;
    const Value table_of_candidates = ir::table_input(*graph_);
    const Value losses = ir::log_sum_over_candidates(query, table_of_candidates,
                                                     read_table(layout, table, {kCandidates}, 1), gradient) -
                         own;
    return (ir::is_ragged(losses.level()) ? ir::sum_positions(losses) : losses) * weight;
  }

  void refuse_labels_in_outputs(const Layer& last) const {
    std::vector<bool> reads(graph_->value_count());
    for (const ir::Node& node : graph_->nodes()) {
      const bool is_label =
          node.label.layer != ir::Label::kNoLayer && model_.layers[node.label.layer].op == "label";
      if (!is_label &&
          std::ranges::none_of(node.inputs, [&](ir::ValueId x) { return x != ir::kAbsent && reads[x]; }))
        continue;
      for (const ir::ValueId y : node.outputs) {
        if (y != ir::kAbsent) reads[y] = true;
      }
    }
    if (std::any_of(outputs_.begin() + ModelGraph::kScores, outputs_.end(),
                    [&](Value y) { return reads[y.id()]; }))
      throw mistake_in(last, "the scores or an output depend on the label", "read the label only for a loss");
  }

  void refuse_repeated_keys(const Layer& last) const {
    std::set<std::string_view> keys;
    for (const Parameter& parameter : model_.weights.parameters) {
      if (!keys.insert(parameter.name).second)
        throw mistake_in(last, fmt::format("two weights are stored as {}", quoted_text(parameter.name)));
    }
  }

  // Each element becomes a column of the predictions, called NAME or NAME.0, NAME.1 and so on.
  void add_output(const Layer& layer, Value value) {
    constexpr size_t kMostColumns = 4096;
    const std::string name = lower(trim(layer.name));
    const auto clashes = [&](const ModelGraph::Output& other) { return lower(trim(other.name)) == name; };
    if (name == "prediction" || name == "probability" || name.find('.') != std::string::npos ||
        std::ranges::any_of(model_.named_outputs, clashes))
      throw mistake_in(layer,
                       "an output's name is a column of the predictions, so it must be new and have no dot");
    output_columns_ += value.width();
    if (output_columns_ > kMostColumns)
      throw mistake_in(layer, fmt::format("the outputs have {} elements, and the limit is {}",
                                          with_commas(output_columns_), with_commas(kMostColumns)));
    outputs_.push_back(ir::per_sample(at_last_position(value)));
    model_.named_outputs.push_back({layer.name, value.width()});
  }

  std::vector<size_t> inputs_of(const Layer& layer, const LayerKind& kind) {
    if (kind.role == Role::kSource) {
      if (!layer.inputs.empty()) throw mistake_in(layer, layer.op + " takes no input");
      return {};
    }
    std::vector<size_t> numbers;
    if (layer.inputs.empty()) numbers = {added_.empty() ? named("numbers", layer) : added_.size() - 1};
    for (const std::string& name : layer.inputs) numbers.push_back(named(name, layer));
    return numbers;
  }

  std::optional<size_t> number_of(const std::string& name) const {
    const auto found = std::ranges::find(model_.layers, name, &ModelGraph::LayerShape::name);
    if (found == model_.layers.end()) return std::nullopt;
    return found - model_.layers.begin();
  }

  // The dense features need no layer of their own.
  size_t named(const std::string& name, const Layer& reader) {
    if (name == "numbers" && !number_of(name))
      return add({.name = name, .op = name, .where = reader.where}, false);
    return earlier(name, reader);
  }

  size_t earlier(const std::string& name, const Layer& reader) const {
    if (const std::optional<size_t> number = number_of(name)) return *number;
    std::vector<std::string> known(model_.layers.size());
    std::ranges::transform(model_.layers, known.begin(), &ModelGraph::LayerShape::name);
    known.emplace_back("numbers");
    throw mistake_in(reader, fmt::format("no earlier layer is named {}", quoted_text(name)),
                     suggest(name, known));
  }

  bool learns(Value x) const { return ir::reaching(*graph_, ir::inputs_of(*graph_))[x.id()]; }

  std::shared_ptr<ir::Graph> graph_ = std::make_shared<ir::Graph>();
  ModelGraph model_;
  Declaration::Context context_;
  std::vector<Added> added_;
  Value scores_;
  Values losses_;
  Values outputs_;
  size_t output_columns_ = 0;
};

}  // namespace
}  // namespace lockstep::layers

namespace lockstep {

ModelGraph build_model(const std::vector<Layer>& layers, const Features& features, const Head& head,
                       std::uint64_t seed) {
  require(!layers.empty(), "a model has layers");
  if (layers.size() > kMaxLayers) {
    throw bad_input(layers[kMaxLayers].where,
                    fmt::format("a model may have at most {} layers", with_commas(kMaxLayers)));
  }
  const auto last = std::find_if_not(layers.rbegin(), layers.rend(), layers::is_loss_or_output);
  if (last == layers.rend())
    throw layers::mistake_in(layers.back(), "the model has no layer that gives its scores");
  layers::ModelBuilder builder(features, head, seed);
  for (const Layer& layer : layers) builder.add(layer, &layer == &*last);
  return builder.finish(*last);
}

}  // namespace lockstep
