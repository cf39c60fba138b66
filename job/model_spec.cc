#include "job/model_spec.h"

#include <cmath>

#include "base/numeric/elementary.h"
#include "job/layer_json.h"
#include "ops/layers/build_model.h"

namespace lockstep {
namespace {

// A first bias needs no more than three decimals.
float log_ratio(std::uint64_t count, std::uint64_t other) {
  constexpr double kGrid = 1024;
  const double ratio = (static_cast<double>(count) + 0.5) / (static_cast<double>(other) + 0.5);
  return static_cast<float>(std::round(numeric::log(ratio) * kGrid) / kGrid);
}

Head head_for(const LearningTask& task) {
  if (task.kind == TaskKind::kRegression) return {kernel::Objective::kSquared, {0}};
  const std::vector<LabelClass>& classes = task.classes;
  if (task.kind == TaskKind::kBinary)
    return {kernel::Objective::kLogistic, {log_ratio(classes.at(1).count, classes.at(0).count)}};
  Head head{kernel::Objective::kSoftmax};
  const std::uint64_t largest = std::ranges::max(classes, {}, &LabelClass::count).count;
  for (const LabelClass& each : classes) head.start.push_back(log_ratio(each.count, largest));
  return head;
}

Head head_for(const Schema& schema) {
  if (schema.events)
    return {.items = static_cast<std::uint32_t>(schema.categories.size()),
            .learns_at_each_position = schema.events->in_windows};
  if (schema.is_of_tokens())
    return {kernel::Objective::kSoftmax, std::vector<float>(schema.task().vocabulary), schema.context, true};
  Head head = head_for(schema.task());
  if (schema.task().kind == TaskKind::kNextByte) head.positions = schema.context;
  if (schema.tasks.size() == 1) return head;
  head.start.clear();
  for (const LearningTask& task : schema.tasks) {
    const Head own = head_for(task);
    head.start.insert(head.start.end(), own.start.begin(), own.start.end());
    head.tasks.push_back({own.objective, own.start.size()});
  }
  return head;
}

Features features_of(const Schema& schema) {
  Features features{.numbers = schema.number_features(),
                    .categories = schema.categories,
                    .entries = schema.format == InputKind::kLibsvm,
                    .positions = std::max<std::size_t>(schema.context, 1),
                    .tokens = schema.format == InputKind::kText ? schema.task().scores() : 0,
                    .bags = schema.bags.size(),
                    .longest = std::max<std::size_t>(schema.longest, 1)};
  const std::vector<std::size_t> sequences = schema.sequences();
  for (const BagColumn& bag : schema.bags) {
    const auto own =
        std::ranges::find(sequences, bag.sequence, [&](std::size_t each) { return schema.bags[each].name; });
    if (!bag.sequence.empty())
      features.sequences.push_back({static_cast<std::uint32_t>(features.categories.size()),
                                    static_cast<std::size_t>(own - sequences.begin())});
    features.categories.push_back(bag.name);
  }
  std::ranges::transform(schema.numbers, std::back_inserter(features.number_names), &NumberColumn::name);
  std::size_t first = schema.numbers.size() + static_cast<std::size_t>(std::ranges::count_if(
                                                  schema.numbers, &NumberColumn::flags_missing));
  for (const VectorColumn& vector : schema.vectors)
    features.vectors.push_back({vector.name, std::exchange(first, first + vector.width), vector.width});
  return features;
}

LayerSetting setting_from(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number_integer()) return value.get<std::int64_t>();
  if (value.is_number()) return value.get<double>();
  if (value.is_string()) return value.get<std::string>();
  if (value.is_array() && !value.empty() && value[0].is_number())
    return value.get<std::vector<std::int64_t>>();
  return value.get<std::vector<std::string>>();
}

Layer layer_from(const Json& object, const Origin& where) {
  Layer layer{
      object.at("name"), object.at("op"), object.value("input", std::vector<std::string>()), {}, where};
  for (const auto& [key, value] : object.items()) {
    if (key != "name" && key != "op" && key != "input") layer.settings.emplace(key, setting_from(value));
  }
  return layer;
}

}  // namespace

Json layers_as_json(const std::vector<Layer>& layers) {
  Json list = Json::array();
  for (const Layer& layer : layers) {
    Json object = {{"name", layer.name}, {"op", layer.op}};
    if (!layer.inputs.empty()) object["input"] = layer.inputs;
    for (const auto& [key, setting] : layer.settings) {
      object[key] = std::visit([](const auto& value) { return Json(value); }, setting);
    }
    list.push_back(std::move(object));
  }
  return list;
}

std::vector<Layer> layers_from_json(const Json& list, const Origin& where) {
  std::vector<Layer> layers;
  layers.reserve(list.size());
  for (const Json& layer : list) layers.push_back(layer_from(layer, where));
  return layers;
}

std::string task_name(const Schema& schema) {
  return schema.tasks.size() > 1 ? "several" : name_of(schema.task().kind);
}

std::size_t output_count(const Schema& schema) {
  std::size_t count = 0;
  for (const LearningTask& task : schema.tasks) count += task.scores();
  return count;
}

std::shared_ptr<const ModelGraph> ModelSpec::graph(std::uint64_t seed) const {
  return std::make_shared<ModelGraph>(build_model(layers, features_of(schema), head_for(schema), seed));
}

std::size_t ModelSpec::longest_text() const {
  const auto tokens = std::ranges::find(layers, "tokens", &Layer::op);
  if (tokens == layers.end() || !tokens->settings.contains("longest")) return schema.context;
  return static_cast<std::size_t>(std::get<std::int64_t>(tokens->settings.at("longest")));
}

ModelGraph ModelSpec::graph_to_continue(std::size_t positions, std::size_t longest) const {
  std::vector<Layer> own = layers;
  for (Layer& layer : own) {
    if (layer.op == "tokens")
      layer.settings.try_emplace("longest", static_cast<std::int64_t>(schema.context));
  }
  Features features = features_of(schema);
  Head head = head_for(schema);
  features.numbers = features.positions = head.positions = positions;
  features.continued = longest;
  return build_model(own, features, head, 0);
}

std::string ModelSpec::to_json() const {
  Json object{{"schema", Json::parse(schema.to_json())}, {"layers", layers_as_json(layers)}};
  if (negative_rate != 1) object["negative_rate"] = negative_rate;
  if (mean_weight != 1) object["mean_weight"] = mean_weight;
  if (batch > 0) object["batch"] = batch;
  if (!hub_files.empty()) object["hub_files"] = hub_files;
  if (warm_start) {
    object["init"] = {{"digest", warm_start->digest.hex()},
                      {"dense_updates", warm_start->dense_updates},
                      {"table_updates", warm_start->table_updates}};
  }
  return object.dump();
}

ModelSpec ModelSpec::from_json(std::string_view text, const Origin& where) {
  try {
    const Json object = parse_json(text, where);
    ModelSpec spec{Schema::from_json(object.at("schema").dump(), where),
                   layers_from_json(object.at("layers"), where)};
    if (spec.layers.empty()) throw bad_input(where, "the model's description has no layers");
    for (const LearningTask& task : spec.schema.tasks) {
      if (task.kind == TaskKind::kBinary ? task.classes.size() != 2 : task.scores() == 0)
        throw bad_input(where, "the model's description has the wrong number of classes");
    }
    spec.negative_rate = object.value("negative_rate", 1.0);
    spec.mean_weight = object.value("mean_weight", 1.0);
    spec.batch = object.value("batch", std::uint64_t{0});
    spec.hub_files = object.value("hub_files", spec.hub_files);
    if (spec.negative_rate <= 0 || spec.negative_rate > 1 || spec.mean_weight <= 0 || spec.batch > kMaxBatch)
      throw bad_input(where, "the model's description has a rate, a weight or a batch that is out of range");
    if (const Json init = object.value("init", Json()); !init.is_null()) {
      spec.warm_start = {Hash128::from_hex(init.at("digest").get<std::string>()).value_or(Hash128{}),
                         init.at("dense_updates"), init.at("table_updates")};
    }
    return spec;
  } catch (const Json::exception& error) {
    throw bad_input(where, std::string("the model's description is damaged: ") + error.what());
  }
}

}  // namespace lockstep
