// The layers that transformers add. Each vector of a value is one position of a sequence.

#include <fmt/format.h>

#include "ops/kernels/sequence_kernels.h"
#include "ops/layers/catalogue.h"

namespace lockstep::layers {
namespace {

Value tokens(Declaration& layer) {
  const Features& features = layer.features();
  if (features.tokens == 0)
    throw layer.mistake("only text has tokens", "read category columns with op = \"embedding\"");
  const size_t dim = layer.count("dim");
  const float scale = layer.init(0.035);
  const Value table = layer.weight({features.tokens, dim}, scale);
  const Value positions =
      layer.flag("positions", true) ? layer.parameter("positions", {features.numbers, dim}, scale) : Value();
  return ir::embed_tokens(table, positions, features.numbers);
}

Value layer_norm(Declaration& layer) {
  const Value x = layer.input();
  const Value gain = layer.weight({x.dim()}, 0, 1);
  return ir::layer_norm(x, gain, layer.bias(x.dim(), 0));
}

Value rms_norm(Declaration& layer) {
  const Value x = layer.input();
  const auto epsilon = static_cast<float>(layer.number("epsilon", kernel::kNormEpsilon, 1));
  const Value mean_square = ir::mean(x * x, x.shape().size() - 1);
  return x / ir::map(kernel::Function::kSqrt, mean_square + epsilon) * layer.weight({x.dim()}, 0, 1);
}

Value attention(Declaration& layer) {
  const Value x = layer.input();
  const size_t heads = layer.count("heads", 1);
  if (x.dim() % (3 * heads) != 0) {
    throw layer.mistake(
        fmt::format("its input's vectors are {} wide, which does not divide into a query, a key and a "
                    "value for each of {} heads",
                    x.dim(), heads),
        "give it a linear layer with each = true, and a width of 3 x heads x the size of a head");
  }
  if (const size_t head_dim = x.dim() / (3 * heads); head_dim > kernel::kMaxHeadDim) {
    throw layer.mistake(fmt::format("a head is {} wide, and the limit is {}", head_dim, kernel::kMaxHeadDim),
                        "use more heads");
  }
  return ir::attention(x, heads, layer.flag("causal", false));
}

}  // namespace

std::vector<LayerKind> sequence_layers() {
  return {{"tokens", tokens, LayerKind::Role::kSource},
          {"layer_norm", layer_norm},
          {"rms_norm", rms_norm},
          {"attention", attention}};
}

}  // namespace lockstep::layers
