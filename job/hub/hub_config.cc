#include "job/hub/hub_config.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/printable.h"

namespace lockstep::hub {
namespace {

// One object of a config. A key that is absent or null has the value that transformers gives it.
class Section {
 public:
  Section(Json json, Origin where) : json_(std::move(json)), where_(std::move(where)) {
    if (!json_.is_object())
      throw bad_input(where_, "a JSON object was expected, and there is " + shown(json_));
  }

  Json find(const char* key, const Json& fallback = {}) const {
    const auto found = json_.find(key);
    return found == json_.end() || found->is_null() ? fallback : *found;
  }

  std::uint64_t count(const char* key, std::uint64_t fallback, std::uint64_t most = kMaxLayerWidth) const {
    const Json value = find(key, fallback);
    if (value.is_number_unsigned() && value >= 1 && value <= most) return value;
    throw bad_input(
        where_, fmt::format("{} is {}, and must be a whole number from 1 to {}", key, shown(value), most));
  }

  double real(const char* key, double fallback) const {
    const Json value = find(key, fallback);
    if (value.is_number() && value > 0) return value;
    throw bad_input(where_, fmt::format("{} is {}, and must be a number above 0", key, shown(value)));
  }

  // Returns the value, of which the first is the default.
  Json one_of(const char* key, const std::vector<Json>& known) const {
    Json value = find(key, known[0]);
    if (std::ranges::find(known, value) != known.end()) return value;
    throw bad_input(
        where_, fmt::format("{} = {} is not implemented", key, shown(value)),
        known[0].is_null() ? "use a model that has none" : "use a model that has " + shown(known[0]));
  }

  const Origin& where() const { return where_; }

 private:
  static std::string shown(const Json& value) { return printable(json_text(value).substr(0, 200)); }

  Json json_;
  Origin where_;
};

Config read_gpt2(const Section& config) {
  config.one_of("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
  config.one_of("scale_attn_weights", {true});
  config.one_of("scale_attn_by_inverse_layer_idx", {false});
  config.one_of("add_cross_attention", {false});
  ModelSettings model{.kind = ModelKind::kGpt};
  model.blocks = config.count("n_layer", 12, kMaxBlocks);
  model.width = config.count("n_embd", 768);
  model.kv_heads = model.heads = config.count("n_head", 12);
  model.head_dim = model.width / model.heads;
  if (model.heads * model.head_dim != model.width)
    throw bad_input(config.where(), "n_head does not divide n_embd");
  model.feed = config.count("n_inner", 4 * model.width);
  model.positions = config.count("n_positions", 1024);
  model.norm_epsilon = config.real("layer_norm_epsilon", 1e-5);
  model.tie = config.one_of("tie_word_embeddings", {true, false});
  return {model, config.count("vocab_size", 50'257, kMaxVocabulary)};
}

void read_rotary(const Section& config, ModelSettings& model) {
  const Section rope(config.find("rope_scaling", config.find("rope_parameters", Json::object())),
                     config.where());
  model.rope_base = rope.real("rope_theta", config.real("rope_theta", 10'000));
  for (const Section* section : {&config, &rope}) section->one_of("partial_rotary_factor", {1});
  if (rope.one_of(rope.find("rope_type").is_null() ? "type" : "rope_type", {"default", "llama3"}) ==
      "default")
    return;
  rope.one_of("low_freq_factor", {1});
  rope.one_of("high_freq_factor", {4});
  model.rope_factor = rope.real("factor", 1);
  model.rope_context = rope.count("original_max_position_embeddings", model.positions);
}

Config read_llama(const Section& config) {
  config.one_of("hidden_act", {"silu", "swish"});
  config.one_of("attention_bias", {false});
  config.one_of("mlp_bias", {false});
  ModelSettings model{.kind = ModelKind::kLlama};
  model.blocks = config.count("num_hidden_layers", 32, kMaxBlocks);
  model.width = config.count("hidden_size", 4096);
  model.heads = config.count("num_attention_heads", 32);
  model.kv_heads = config.count("num_key_value_heads", model.heads);
  model.head_dim = config.count("head_dim", model.width / model.heads);
  model.feed = config.count("intermediate_size", 11'008);
  model.positions = config.count("max_position_embeddings", 2048);
  model.norm_epsilon = config.real("rms_norm_eps", 1e-6);
  model.tie = config.one_of("tie_word_embeddings", {false, true});
  read_rotary(config, model);
  return {model, config.count("vocab_size", 32'000, kMaxVocabulary)};
}

void write_gpt2(const ModelSettings& model, Json& json) {
  json.update({{"model_type", "gpt2"},
               {"architectures", Json::array({"GPT2LMHeadModel"})},
               {"activation_function", "gelu_new"},
               {"n_layer", model.blocks},
               {"n_embd", model.width},
               {"n_head", model.heads},
               {"n_inner", model.feed},
               {"n_positions", model.positions},
               {"layer_norm_epsilon", model.norm_epsilon}});
  json.emplace("embd_pdrop", model.dropout);
  json.emplace("resid_pdrop", model.dropout);
  json.emplace("attn_pdrop", 0.0);
}

// The rotary keys are in the form that old and new releases of transformers both read.
void write_llama(const ModelSettings& model, Json& json) {
  json.erase("rope_parameters");
  json.update({{"model_type", "llama"},
               {"architectures", Json::array({"LlamaForCausalLM"})},
               {"hidden_act", "silu"},
               {"num_hidden_layers", model.blocks},
               {"hidden_size", model.width},
               {"num_attention_heads", model.heads},
               {"num_key_value_heads", model.kv_heads},
               {"head_dim", model.head_dim},
               {"intermediate_size", model.feed},
               {"max_position_embeddings", model.positions},
               {"rms_norm_eps", model.norm_epsilon},
               {"rope_theta", model.rope_base},
               {"rope_scaling", nullptr}});
  if (model.rope_factor == 1) return;
  json["rope_scaling"] = {{"rope_type", "llama3"},
                          {"factor", model.rope_factor},
                          {"low_freq_factor", 1.0},
                          {"high_freq_factor", 4.0},
                          {"original_max_position_embeddings", model.rope_context}};
}

}  // namespace

Config read_config(const Json& json, const Origin& where) {
  const Section config(json, where);
  const Json family = config.find("model_type");
  if (family != "gpt2" && family != "llama") {
    throw bad_input(where,
                    fmt::format("the architecture model_type = {} is not implemented",
                                printable(json_text(family).substr(0, 200))),
                    R"(use a model whose model_type is "gpt2" or "llama")");
  }
  config.one_of("quantization_config", {Json()});
  config.one_of("auto_map", {Json()});
  return family == "gpt2" ? read_gpt2(config) : read_llama(config);
}

Json config_as_json(const Config& config, Json json, const Origin& where) {
  const ModelSettings& model = config.model;
  if (model.kind == ModelKind::kGpt && model.heads * model.head_dim != model.width)
    throw bad_input(where, "Hugging Face's GPT-2 needs a model.head_dim of model.width over model.heads");
  model.kind == ModelKind::kGpt ? write_gpt2(model, json) : write_llama(model, json);
  json.update({{"vocab_size", config.vocabulary},
               {"tie_word_embeddings", model.tie},
               {"dtype", "float32"},
               {"torch_dtype", "float32"}});
  return json;
}

}  // namespace lockstep::hub
