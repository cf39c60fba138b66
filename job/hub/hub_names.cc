#include "job/hub/hub_names.h"

#include <fmt/format.h>

#include <map>

namespace lockstep::hub {
namespace {

// A name within a block, or outside any, and how many rows it has; 0 for all that are left.
using Parts = std::vector<std::pair<std::string, std::size_t>>;

Parts parts_in_gpt2(const std::string& layer) {
  static const std::map<std::string, std::string> kNames = {
      {"tokens", "wte"}, {"norm1", "ln_1"},  {"qkv", "attn.c_attn"}, {"out", "attn.c_proj"},
      {"norm2", "ln_2"}, {"up", "mlp.c_fc"}, {"down", "mlp.c_proj"}, {"norm", "ln_f"}};
  return {{kNames.at(layer), 0}};
}

Parts parts_in_llama(const std::string& layer, const ModelSettings& model) {
  static const std::map<std::string, std::string> kNames = {
      {"tokens", "embed_tokens"},  {"norm1", "input_layernorm"},
      {"out", "self_attn.o_proj"}, {"norm2", "post_attention_layernorm"},
      {"down", "mlp.down_proj"},   {"norm", "norm"}};
  if (layer == "up") return {{"mlp.gate_proj", model.feed}, {"mlp.up_proj", 0}};
  if (layer != "qkv") return {{kNames.at(layer), 0}};
  return {{"self_attn.q_proj", model.heads * model.head_dim},
          {"self_attn.k_proj", model.kv_heads * model.head_dim},
          {"self_attn.v_proj", 0}};
}

}  // namespace

std::vector<std::size_t> Tensor::shape() const {
  if (!is_matrix) return {rows};
  return is_transposed ? std::vector{width, rows} : std::vector{rows, width};
}

// A parameter is named [blocks.NUMBER.]LAYER.SUFFIX.
std::vector<Tensor> tensors_of(const Parameter& parameter, const ModelSettings& model) {
  constexpr std::string_view kBlocks = "blocks.";
  const bool is_gpt = model.kind == ModelKind::kGpt;
  const std::size_t rows = parameter.shape[0];
  const Tensor whole{"", 0, rows, parameter.size / rows, parameter.shape.size() > 1};
  const auto named = [&](std::string name) {
    Tensor tensor = whole;
    tensor.name = std::move(name);
    return tensor;
  };
  if (parameter.name == "head.weight") return {named("lm_head.weight")};
  if (parameter.name == "tokens.positions") return {named("transformer.wpe.weight")};

  const std::string& name = parameter.name;
  const bool is_in_block = name.starts_with(kBlocks);
  const std::size_t start = is_in_block ? name.find('.', kBlocks.size()) + 1 : 0;
  const std::string block =
      is_in_block ? (is_gpt ? "h." : "layers.") + name.substr(kBlocks.size(), start - kBlocks.size()) : "";
  const std::string layer = name.substr(start, name.rfind('.') - start);
  std::vector<Tensor> tensors;
  std::size_t done = 0;
  for (const auto& [part, count] : is_gpt ? parts_in_gpt2(layer) : parts_in_llama(layer, model)) {
    Tensor& tensor = tensors.emplace_back(
        named(fmt::format("{}{}{}{}", body_prefix(model.kind), block, part, name.substr(name.rfind('.')))));
    tensor.rows = count > 0 ? count : rows - done;
    tensor.first_row = std::exchange(done, done + tensor.rows);
    tensor.is_transposed = is_gpt && is_in_block && tensor.is_matrix;
  }
  return tensors;
}

}  // namespace lockstep::hub
