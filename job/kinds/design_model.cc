#include <algorithm>

#include "job/causality.h"
#include "job/kinds/designer.h"

namespace lockstep {
namespace {

std::vector<Layer> layers_of_kind(const Job& job, const Schema& schema, Sums sums, const ModelSpec* earlier) {
  using enum ModelKind;
  static const std::map<ModelKind, void (*)(kinds::Designer&)> kKinds = {
      {kLinear, kinds::linear_model},
      {kFm, kinds::factorization_machine},
      {kDeepFm, kinds::factorization_machine},
      {kDlrm, kinds::dlrm},
      {kMlp, kinds::mlp},
      {kDcn, kinds::dcn},
      {kDin, kinds::din},
      {kMmoe, kinds::mmoe},
      {kEncoder, kinds::encoder},
      {kGpt, kinds::gpt},
      {kLlama, kinds::llama},
      {kTwoTower, kinds::two_tower},
      {kSasRec, kinds::sasrec},
      {kHstu, kinds::hstu}};
  if (is_custom(job.model.kind)) return job.model.layers;
  kinds::Designer design(job, schema, sums, earlier);
  kKinds.at(job.model.kind)(design);
  return std::move(design.layers);
}

// A model's layers say how it pools, so that it predicts without its job.
std::vector<Layer> pooled(std::vector<Layer> layers, const TableSettings& tables, const Schema& schema) {
  // The sum of a history would grow with its length.
  const BagPooling usual = schema.sequences().empty() ? BagPooling::kSum : BagPooling::kMean;
  if (schema.bags.empty() || tables.pooling.value_or(usual) != BagPooling::kMean) return layers;
  for (Layer& layer : layers) {
    if (layer.op == "embedding") layer.settings.try_emplace("reduce", std::string("mean"));
  }
  return layers;
}

}  // namespace

ModelSpec design_model(const Job& job, const Schema& schema, Sums sums, const ModelSpec* earlier) {
  if (schema.format != InputKind::kLibsvm && schema.number_features() == 0 && schema.categories.empty() &&
      schema.bags.empty()) {
    throw bad_input(job.origin_of("data.train"), "no column is left to learn from",
                    "name some in data.numbers or data.categories");
  }
  Schema stored = schema.canonical();
  stored.decimal = job.data.decimal;
  ModelSpec model{stored, pooled(layers_of_kind(job, stored, sums, earlier), job.tables, stored)};
  // A program is tried for causality when it is exported.
  if (schema.format == InputKind::kText && !job.is_of_first_edition() && !job.model.program)
    make_causal(model);
  return model;
}

std::optional<Sums> sums_of(const ModelSpec& model) {
  const auto has = [&](const char* name) { return std::ranges::count(model.layers, name, &Layer::name) > 0; };
  if (has("pairs.gate") || has("buckets.mean")) return Sums::kDamped;
  if (has("pairs") || has("buckets.sum")) return Sums::kPlain;
  return std::nullopt;
}

}  // namespace lockstep
