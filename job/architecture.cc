#include "job/architecture.h"

#include <fmt/format.h>

#include <algorithm>

#include "job/defaults.h"
#include "job/layer_json.h"

namespace lockstep {
namespace {

// What the layers would have been designed from, if they are a built-in kind's.
ModelSettings likely_settings(const Json& layers) {
  const auto layer = [&](const std::string& name) {
    const auto found =
        std::find_if(layers.begin(), layers.end(), [&](const Json& each) { return each.at("name") == name; });
    return found == layers.end() ? Json::object() : *found;
  };
  const auto count = [&](const char* name, const char* key, std::uint64_t fallback = 1) {
    return layer(name).value(key, fallback);
  };
  ModelSettings model{.kind =
                          layer("norm").value("op", "") == "rms_norm" ? ModelKind::kLlama : ModelKind::kGpt};
  model.blocks = static_cast<std::uint64_t>(std::count_if(
      layers.begin(), layers.end(), [](const Json& each) { return each.at("op") == "attention"; }));
  model.width = count("tokens", "dim");
  model.positions = count("tokens", "longest", 0);
  model.heads = count("blocks.0.attention", "heads");
  model.kv_heads = count("blocks.0.attention", "kv_heads", model.heads);
  model.head_dim = count("blocks.0.qkv", "width") / (model.heads + 2 * model.kv_heads);
  model.feed = count("blocks.0.up", "width") / (model.kind == ModelKind::kLlama ? 2 : 1);
  model.norm_epsilon = layer("norm").value("epsilon", model.norm_epsilon);
  model.tie = layer("head").contains("tie");
  model.rope_base = layer("blocks.0.attention").value("rope_base", model.rope_base);
  model.rope_factor = layer("blocks.0.attention").value("rope_factor", model.rope_factor);
  model.rope_context = count("blocks.0.attention", "rope_context", 0);
  model.dropout = layer("tokens.dropout").value("rate", 0.0);
  return model;
}

}  // namespace

std::optional<ModelSettings> architecture_of(const ModelSpec& model) {
  if (model.schema.format != InputKind::kText) return std::nullopt;
  const Json layers = layers_as_json(model.layers);
  Job job{.model = likely_settings(layers)};
  if (job.model.head_dim == 0 || job.model.feed == 0 ||
      layers_as_json(design_model(job, model.schema).layers) != layers)
    return std::nullopt;
  job.model.positions = model.longest_text();
  return job.model;
}

void follow_architecture(const std::optional<ModelSpec>& earlier, Job& job) {
  ModelSettings& model = job.model;
  if (!model.init || !is_language_model(model.kind)) return;
  const std::optional<ModelSettings> theirs =
      earlier && !job.is_of_first_edition() ? architecture_of(*earlier) : std::nullopt;
  if (!earlier || !theirs) return default_transformer(job);
  model.is_pretrained = !earlier->hub_files.empty();
  const auto refuse = [&](const char* key, const auto& value) {
    return bad_input(job.origin_of(key), fmt::format("{} does not fit model.init, which has {}", key, value),
                     "leave it out");
  };
  if (job.sets("model.kind") && model.kind != theirs->kind) {
    if (model.is_pretrained) throw refuse("model.kind", name_of(theirs->kind));
    return default_transformer(job);
  }
  model.kind = theirs->kind;
  const auto follow = [&](const char* key, auto ModelSettings::* field, bool may_differ) {
    if (!job.sets(key)) model.*field = (*theirs).*field;
    if (model.*field != (*theirs).*field && model.is_pretrained && !may_differ)
      throw refuse(key, (*theirs).*field);
  };
  const bool rotates = model.kind == ModelKind::kLlama;
  follow("model.blocks", &ModelSettings::blocks, true);
  follow("model.width", &ModelSettings::width, false);
  follow("model.heads", &ModelSettings::heads, false);
  follow("model.head_dim", &ModelSettings::head_dim, false);
  follow("model.kv_heads", &ModelSettings::kv_heads, false);
  follow("model.feed", &ModelSettings::feed, false);
  follow("model.positions", &ModelSettings::positions, rotates);
  follow("model.norm_epsilon", &ModelSettings::norm_epsilon, true);
  follow("model.tie", &ModelSettings::tie, false);
  follow("model.rope_base", &ModelSettings::rope_base, rotates);
  follow("model.rope_factor", &ModelSettings::rope_factor, rotates);
  follow("model.rope_context", &ModelSettings::rope_context, rotates);
  if (!rotates) model.kv_heads = 0;
  default_transformer(job);
}

}  // namespace lockstep
