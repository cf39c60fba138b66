#include "job/init/column_changes.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>
#include <unordered_map>

#include "base/text.h"
#include "data/schema/columns.h"

namespace lockstep::init {
namespace {

// What each element of a layer's value stands for. Elements of two models that have one label mean the same.
using Labels = std::vector<std::uint64_t>;
using LayerShape = ModelGraph::LayerShape;

bool is_among(const std::string& op, std::string_view ops) {
  return ops.find(" " + op + " ") != std::string_view::npos;
}

bool keeps_places(const std::string& op) {
  return is_among(op,
                  " relu sigmoid tanh gelu silu exp log sqrt rsqrt integer stop_gradient add subtract "
                  "multiply divide minimum maximum equal "
                  "not_equal less less_equal greater greater_equal where mask bias dropout batch_norm "
                  "reshape output loss task_loss scores ");
}

bool pools(const std::string& op) { return is_among(op, " sum mean max total pairs "); }

std::uint64_t label_of(std::uint64_t first, std::uint64_t second) {
  return hash128(&first, sizeof first, second).low;
}

// Each label gives so many.
Labels spread(const Labels& labels, std::size_t each) {
  Labels all;
  for (std::size_t at = 0; at < labels.size() * each; ++at)
    all.push_back(label_of(labels[at / each], at % each));
  return all;
}

// In the order that an IdList counts them.
Labels labels_of_features(const Schema& schema) {
  Labels labels;
  const auto add = [&](const std::string& name, const char* kind, std::size_t count = 1) {
    std::ranges::copy(spread({hash64(name, hash64(kind))}, count), std::back_inserter(labels));
  };
  for (const std::string& name : schema.categories) add(name, "ids");
  for (const BagColumn& bag : schema.bags) add(bag.name, "ids");
  for (const NumberColumn& number : schema.numbers) add(number.name, "number");
  for (const NumberColumn& number : schema.numbers) add(number.name, "missing", number.flags_missing ? 1 : 0);
  for (const VectorColumn& vector : schema.vectors) add(vector.name, "vector", vector.width);
  if (schema.time) add("", "time", TimeColumn::kFeatures);
  return labels;
}

// For each of `now`, its place among `earlier`. Equal labels pair up in order.
std::vector<std::size_t> places_among(const Labels& earlier, const Labels& now) {
  std::unordered_map<std::uint64_t, std::vector<std::size_t>> places;
  for (std::size_t at = earlier.size(); at-- > 0;) places[earlier[at]].push_back(at);
  std::vector<std::size_t> found;
  for (const std::uint64_t label : now) {
    std::vector<std::size_t>& unused = places[label];
    found.push_back(unused.empty() ? ColumnChanges::kNone : unused.back());
    if (!unused.empty()) unused.pop_back();
  }
  return found;
}

class LabelledModel {
 public:
  explicit LabelledModel(const ModelSpec& spec)
      : spec_(spec), graph_(spec.graph(0)), features_(labels_of_features(spec.schema)) {
    for (const LayerShape& layer : layers()) {
      labels_.push_back(labels_for(layer));
      const auto is_by_column = [&](std::size_t number) { return is_by_column_[number]; };
      is_by_column_.push_back(!layer.columns.empty() ||
                              (std::ranges::any_of(layer.inputs, is_by_column) && !has_own_labels(layer)));
    }
  }

  const std::vector<LayerShape>& layers() const { return graph_->layers; }
  const LayerShape* find(const std::string& name) const {
    const auto found = std::ranges::find(layers(), name, &LayerShape::name);
    return found == layers().end() ? nullptr : &*found;
  }

  const Labels& output(const LayerShape& layer) const { return labels_[number_of(layer)]; }
  // Whether its elements stand only for their places in it.
  bool has_own_labels(const LayerShape& layer) const {
    return output(layer) == spread({hash64(layer.name)}, output(layer).size());
  }
  Labels input(const LayerShape& layer) const {
    Labels all;
    for (const std::size_t number : layer.inputs) std::ranges::copy(labels_[number], std::back_inserter(all));
    return all;
  }
  Labels columns(const LayerShape& layer) const {
    Labels all;
    for (const std::uint32_t column : layer.columns) all.push_back(features_.at(column));
    return all;
  }

  std::span<const Parameter> parameters(const LayerShape& layer) const {
    const std::size_t first = number_of(layer) == 0 ? 0 : layers()[number_of(layer) - 1].parameters_end;
    return std::span(graph_->weights.parameters).subspan(first, layer.parameters_end - first);
  }

  bool is_read_by(const LayerShape& layer, std::string_view ops) const {
    return std::ranges::any_of(layers(), [&](const LayerShape& reader) {
      return is_among(reader.op, ops) && std::ranges::count(reader.inputs, number_of(layer)) > 0;
    });
  }

  // Whether its elements can be followed through it, wherever they lie.
  bool can_follow(const LayerShape& layer) const {
    const auto found = std::ranges::find(spec_.layers, layer.name, &Layer::name);
    if (found == spec_.layers.end() || layer.inputs.empty()) return true;
    if (found->settings.contains("axis") || found->settings.contains("tie")) return false;
    if (layer.op == "linear")
      return layer.inputs.size() == 1 && parameters(layer)[0].shape[1] == input(layer).size();
    return keeps_places(layer.op) || pools(layer.op) || is_among(layer.op, " concat dots vectors ");
  }

 private:
  std::size_t number_of(const LayerShape& layer) const {
    return static_cast<std::size_t>(&layer - layers().data());
  }

  Labels labels_for(const LayerShape& layer) const {
    const std::size_t width =
        std::accumulate(layer.shape.begin(), layer.shape.end(), std::size_t{1}, std::multiplies());
    if (!layer.columns.empty()) {
      Labels read = columns(layer);
      for (std::uint64_t& label : read) label = label_of(label, hash64(layer.name));
      return spread(read, width / read.size());
    }
    if (!layer.inputs.empty() && can_follow(layer)) {
      const Labels& first = labels_[layer.inputs[0]];
      if (layer.op == "concat") return input(layer);
      if (layer.op == "vectors") return spread(first, width / first.size());
      if (layer.op == "dots") return pairs_of(first, layers()[layer.inputs[0]].shape.back());
      // A cross layer has an output for each of its inputs.
      const bool crosses = layer.op == "linear" && is_read_by(layer, " multiply ");
      for (const std::size_t number : layer.inputs) {
        if ((keeps_places(layer.op) || crosses) && is_by_column_[number] && labels_[number].size() == width)
          return labels_[number];
      }
    }
    return spread({hash64(layer.name)}, width);
  }

  static Labels pairs_of(const Labels& vectors, std::size_t dim) {
    Labels pairs;
    for (std::size_t i = dim; i < vectors.size(); i += dim) {
      for (std::size_t j = 0; j < i; j += dim)
        pairs.push_back(label_of(std::min(vectors[i], vectors[j]), std::max(vectors[i], vectors[j])));
    }
    return pairs;
  }

  const ModelSpec& spec_;
  std::shared_ptr<const ModelGraph> graph_;
  Labels features_;
  std::vector<Labels> labels_;      // By layer.
  std::vector<bool> is_by_column_;  // Whether any of those stands for a column.
};

std::vector<std::string> columns_only_in(const Schema& one, const Schema& other) {
  std::set<std::string> others;
  for (const data::schema::Column& column : data::schema::model_columns(other, false))
    others.insert(column.name);
  std::vector<std::string> names;
  for (const data::schema::Column& column : data::schema::model_columns(one, false)) {
    if (others.insert(column.name).second) names.push_back(column.name);
  }
  return names;
}

// Only the columns may account for a shape that differs.
void expect_same_sizes(const LabelledModel& before, const LayerShape& was, const LabelledModel& after,
                       const LayerShape& layer, const Origin& where) {
  if (layer.op != "linear" || before.output(was) == after.output(layer) ||
      (!before.has_own_labels(was) && !after.has_own_labels(layer)))
    return;
  throw bad_input(where,
                  fmt::format("layer {} is {} wide in model.init, and {} in this model",
                              quoted_text(layer.name), before.output(was).size(), after.output(layer).size()),
                  "give [model] the same sizes as it had there");
}

void map_parameters(const LabelledModel& before, const LayerShape& was, const LabelledModel& after,
                    const LayerShape& layer, ColumnChanges& changes) {
  const bool has_same_outputs = before.output(was) == after.output(layer);
  for (const Parameter& parameter : after.parameters(layer)) {
    const bool is_matrix = layer.op == "linear" && parameter.shape.size() == 2;
    if (has_same_outputs && !is_matrix) continue;
    const Labels earlier_inputs = is_matrix ? before.input(was) : Labels{0};
    changes.parameters[parameter.name] = {
        places_among(before.output(was), after.output(layer)),
        places_among(earlier_inputs, is_matrix ? after.input(layer) : Labels{0}), before.output(was).size(),
        earlier_inputs.size(), layer.op != "batch_norm"};
  }
}

}  // namespace

ColumnChanges::ColumnChanges(const ModelSpec& earlier, const ModelSpec& now, const Origin& where) {
  if (now.schema.format != InputKind::kTable || now.schema.context > 0 || now.schema.events) return;
  if (labels_of_features(earlier.schema) == labels_of_features(now.schema)) return;
  added = columns_only_in(now.schema, earlier.schema);
  dropped = columns_only_in(earlier.schema, now.schema);

  const LabelledModel before(earlier);
  const LabelledModel after(now);
  for (const LayerShape& layer : after.layers()) {
    const LayerShape* was = before.find(layer.name);
    if (was == nullptr || was->op != layer.op) {
      // The factors of the first numbers that a factorization machine has.
      if (layer.op == "vectors" && after.parameters(layer).size() == 1)
        parameters[after.parameters(layer)[0].name] = {std::vector(after.output(layer).size(), kNone),
                                                       {kNone}};
      continue;
    }
    expect_same_sizes(before, *was, after, layer, where);
    if (layer.op == "buckets") {
      const float ratio = static_cast<float>(layer.columns.size()) / static_cast<float>(was->columns.size());
      tables[layer.name] = {places_among(after.columns(layer), before.columns(*was)),
                            after.is_read_by(layer, " mean ") ? ratio : 1};
    }
    if (before.input(*was) == after.input(layer)) continue;
    if (!after.can_follow(layer) || !before.can_follow(*was)) {
      throw bad_input(where,
                      fmt::format("the columns differ from those of model.init, and their weights cannot be "
                                  "followed through layer {}",
                                  quoted_text(layer.name)),
                      "give the data the same columns, with any new one in data.ignore");
    }
    if (pools(layer.op)) pooling_layers.push_back(layer.name);
    map_parameters(before, *was, after, layer, *this);
  }
}

}  // namespace lockstep::init
