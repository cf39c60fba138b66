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

Head head_for(const Schema& schema) {
  if (schema.task == TaskKind::kRegression) return {kernel::Objective::kSquared, {0}};
  const std::vector<LabelClass>& classes = schema.classes;
  if (schema.task == TaskKind::kBinary)
    return {kernel::Objective::kLogistic, {log_ratio(classes.at(1).count, classes.at(0).count)}};
  Head head{kernel::Objective::kSoftmax};
  if (schema.task == TaskKind::kNextByte) head.positions = schema.context;
  const std::uint64_t largest = std::ranges::max(classes, {}, &LabelClass::count).count;
  for (const LabelClass& each : classes) head.start.push_back(log_ratio(each.count, largest));
  return head;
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

std::size_t output_count(const Schema& schema) {
  return schema.task == TaskKind::kMulticlass || schema.task == TaskKind::kNextByte ? schema.classes.size()
                                                                                    : 1;
}

std::shared_ptr<const ModelGraph> ModelSpec::graph(std::uint64_t seed) const {
  Features features{schema.number_features(),
                    schema.categories,
                    schema.format == InputKind::kLibsvm,
                    std::max<std::size_t>(schema.context, 1),
                    schema.task == TaskKind::kNextByte ? schema.classes.size() : 0,
                    schema.bags.size()};
  for (const BagColumn& column : schema.bags) features.categories.push_back(column.name);
  return std::make_shared<ModelGraph>(build_model(layers, features, head_for(schema), seed));
}

std::string ModelSpec::to_json() const {
  Json object{{"schema", Json::parse(schema.to_json())}, {"layers", layers_as_json(layers)}};
  if (negative_rate != 1) object["negative_rate"] = negative_rate;
  if (mean_weight != 1) object["mean_weight"] = mean_weight;
  if (batch > 0) object["batch"] = batch;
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
    ModelSpec spec{Schema::from_json(object.at("schema").dump(), where)};
    for (const Json& layer : object.at("layers")) spec.layers.push_back(layer_from(layer, where));
    if (spec.layers.empty()) throw bad_input(where, "the model's description has no layers");
    const std::size_t classes = spec.schema.classes.size();
    if (spec.schema.task == TaskKind::kBinary ? classes != 2 : output_count(spec.schema) == 0)
      throw bad_input(where, "the model's description has the wrong number of classes");
    spec.negative_rate = object.value("negative_rate", 1.0);
    spec.mean_weight = object.value("mean_weight", 1.0);
    spec.batch = object.value("batch", std::uint64_t{0});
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
