// The layers that transformers add. A position of a sequence is one vector of a value or, if the value is
// ragged, one copy of it.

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
  const size_t longest = layer.count("longest", features.numbers, features.numbers);
  const Value positions =
      layer.flag("positions", true) ? layer.parameter("positions", {longest, dim}, scale) : Value();
  return ir::embed_tokens(table, positions, features.numbers);
}

template <bool kCentres>
Value norm(Declaration& layer) {
  const Value x = layer.input_before_weights(2);
  const kernel::NormRule rule{static_cast<float>(layer.number("epsilon", kernel::kNormEpsilon, 1)), kCentres};
  if (layer.has_given_weights())
    return ir::layer_norm(x, layer.given_weight(1, {x.dim()}), layer.given_weight(2, {x.dim()}), rule);
  const Value gain = layer.weight({x.dim()}, 0, 1);
  return ir::layer_norm(x, gain, kCentres ? layer.bias(x.dim(), 0) : Value(), rule);
}

Value positions(Declaration& layer) {
  const Value x = layer.ragged_input();
  const Value table = layer.weight({layer.features().longest, x.width()}, layer.init(0.035));
  return x + ir::reshape(ir::take(table, ir::position_index(layer.graph(), x.level()), 0), x.shape());
}

Value pool(Declaration& layer) {
  enum : std::uint8_t { kSum, kMean, kLast };
  const Value x = layer.ragged_input();
  const size_t reduce = layer.choice("reduce", {"sum", "mean", "last"});
  if (reduce == kLast) return at_last_position(x);
  const Value total = ir::sum_positions(x);
  if (reduce == kSum) return total;
  const Value length =
      ir::sum_positions(ir::fill(layer.graph(), {{}, ir::ElementType::kFloat32, x.level()}, 1));
  return total / ir::combine(ir::Operator::kMax, length, 1);
}

ir::HeadCounts heads_of(Declaration& layer, Value x, bool may_share_keys) {
  if (ir::is_ragged(x.level()) && x.vectors() > 1)
    throw layer.mistake("its input has several vectors at each position", "join them with op = \"reshape\"");
  const size_t heads = layer.count("heads", 1);
  const size_t keys = may_share_keys ? layer.count("kv_heads", heads) : heads;
  if (heads % keys != 0) throw layer.mistake(fmt::format("kv_heads must divide its {} heads", heads));
  if (x.dim() % (heads + 2 * keys) != 0) {
    throw layer.mistake(
        fmt::format("its input's vectors are {} wide, which does not divide into a query, a key and a "
                    "value for each of {} heads",
                    x.dim(), heads),
        fmt::format("give it a linear layer with each = true, and a width of {} x the size of a head",
                    heads + 2 * keys));
  }
  return {heads, keys, x.dim() / (heads + 2 * keys)};
}

// It is absent without the key `rope_base`.
Value angles_of(Declaration& layer, Value x, size_t head_dim) {
  if (!layer.has("rope_base")) return {};
  if (ir::is_ragged(x.level()))
    throw layer.mistake("a sequence of the data cannot have rotary positions", "use op = \"positions\"");
  const ir::Rotary rotary{layer.number("rope_base", {}, 1e30), layer.number("rope_factor", 1, 1e6),
                          layer.count("rope_context", 0)};
  if (rotary.base < 1 || rotary.factor < 1)
    throw layer.mistake("rope_base and rope_factor must be at least 1");
  return layer.rotary_angles(rotary, std::max(x.vectors(), layer.features().continued), head_dim);
}

Value attention(Declaration& layer) {
  const Value x = layer.input();
  const ir::HeadCounts heads = heads_of(layer, x, true);
  if (heads.dim > kernel::kMaxHeadDim) {
    throw layer.mistake(fmt::format("a head is {} wide, and the limit is {}", heads.dim, kernel::kMaxHeadDim),
                        "use more heads");
  }
  const bool must_be_causal = layer.head().items && ir::is_ragged(x.level());
  const bool causal = layer.flag("causal", must_be_causal);
  if (must_be_causal && !causal)
    throw layer.mistake("with causal = false, a position would see the item that it is to predict");
  const double rate = layer.number("dropout", 0, 1);
  const Value angles = angles_of(layer, x, heads.dim);
  if (const size_t longest = layer.features().continued; longest > 0) {
    return ir::cached_attention(ir::rotate(x, angles, heads, heads.keys), heads, longest,
                                layer.reserve_cache(2 * longest * heads.keys * heads.dim));
  }
  return ir::attention(ir::rotate(x, angles, heads, heads.queries), heads.queries, causal,
                       rate > 0 ? ir::noise_of(rate, layer.stream("dropout")) : kernel::Noise{});
}

// From each position back to each place of its sequence. It is negative for later ones.
Value distances(Declaration& layer, Value x) {
  return ir::position_index(layer.graph(), x.level()) - ir::iota(layer.graph(), layer.features().longest);
}

Value convolution(Declaration& layer) {
  const Value x = ir::flatten(layer.ragged_input());
  const size_t longest = layer.features().longest;
  const Value weights = ir::take(layer.weight({longest}, layer.init(0)), distances(layer, x), 0);
  return ir::mix_positions(ir::reshape(weights, {1, longest}), x);
}

// HSTU's attention. With no softmax, the result also tells how many earlier positions match.
Value pointwise_attention(Declaration& layer) {
  const Value x = ir::flatten(layer.ragged_input());
  const size_t heads = heads_of(layer, x, false).queries;
  const size_t longest = layer.features().longest;
  const size_t width = x.width() / 3;
  const size_t head_dim = width / heads;
  const auto part = [&](size_t i) { return ir::slice(x, 0, i * width, (i + 1) * width); };

  const Value distance = distances(layer, x);
  const Value bias = ir::take(layer.weight({longest}, layer.init(0.035)), distance, 0);
  const Value dots = ir::position_dots(part(0), part(1), heads, longest);
  const Value weights = silu(dots / std::sqrt(static_cast<float>(head_dim)) + bias);
  const Value is_later = ir::combine(ir::Operator::kLess, distance, 0);
  return ir::mix_positions(ir::where(is_later, ir::scalar(layer.graph(), 0), weights), part(2));
}

}  // namespace

std::vector<LayerKind> sequence_layers() {
  return {{"tokens", tokens, LayerKind::Role::kSource},
          {"layer_norm", norm<true>},
          {"rms_norm", norm<false>},
          {"attention", attention},
          {"pointwise_attention", pointwise_attention},
          {"convolution", convolution},
          {"positions", positions},
          {"pool", pool}};
}

}  // namespace lockstep::layers
