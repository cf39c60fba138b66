// Rotary positions, and the keys and values that several queries share.
#include <numbers>

#include "base/numeric/elementary.h"
#include "ops/fused/ops.h"

namespace lockstep::ir {
namespace {

float frequency_of(const Rotary& rotary, size_t pair, size_t head_dim) {
  constexpr double kFastTurns = 4;
  const double plain = numeric::exp(-numeric::log(rotary.base) * static_cast<double>(2 * pair) /
                                    static_cast<double>(head_dim));
  const double turns = plain * static_cast<double>(rotary.first_context) / (2 * std::numbers::pi);
  const double kept = std::clamp((turns - 1) / (kFastTurns - 1), 0.0, 1.0);
  return static_cast<float>(plain * (kept + (1 - kept) / rotary.factor));
}

// They are worked out only for a plan that runs.
class Angles final : public Op {
 public:
  Angles(const Rotary& rotary, size_t positions, size_t head_dim)
      : rotary_(rotary), positions_(positions), head_dim_(head_dim) {}

  Bytes constants(const LaneRange& /*largest*/) const override {
    const auto table = Array<float>::allocate(positions_ * head_dim_);
    const size_t half = head_dim_ / 2;
    for (size_t pair = 0; pair < half; ++pair) {
      const float frequency = frequency_of(rotary_, pair, head_dim_);
      for (size_t position = 0; position < positions_; ++position) {
        // Pretrained models have learnt with angles that were rounded to floats.
        const float angle = static_cast<float>(position) * frequency;
        table[position * head_dim_ + pair] = static_cast<float>(numeric::cos(angle));
        table[position * head_dim_ + half + pair] = static_cast<float>(numeric::sin(angle));
      }
    }
    return table.bytes();
  }
  void run(const Launch& launch) const override {
    copy_rows(launch.kernels, {static_cast<const float*>(launch.constants), positions_, head_dim_, head_dim_},
              packed_matrix(launch.y[0].data, positions_, head_dim_));
  }

 private:
  Rotary rotary_;
  size_t positions_;
  size_t head_dim_;
};

class Rotate final : public Op {
 public:
  Rotate(size_t positions, HeadCounts heads, size_t keys, bool backwards)
      : positions_(positions), heads_(heads), keys_(keys), backwards_(backwards) {}

  Value decompose(const Values& inputs) const override {
    if (backwards_) return {};
    const auto [queries, keys, dim] = heads_;
    const Value all = reshape(inputs[0], {positions_, queries + 2 * keys, 1, dim});
    const auto turned = [&](Value x) {
      if (!inputs[1]) return x;
      const Value angles = reshape(slice(inputs[1], 0, 0, positions_), {positions_, 1, 1, dim});
      const auto half = [dim = heads_.dim](Value of, size_t i) {
        return slice(of, 3, i * dim / 2, (i + 1) * dim / 2);
      };
      return concat({half(x, 0) * half(angles, 0) - half(x, 1) * half(angles, 1),
                     half(x, 1) * half(angles, 0) + half(x, 0) * half(angles, 1)},
                    3);
    };
    const auto repeated = [&](Value x) {
      return reshape(broadcast(x, with_extent(x.shape(), 2, keys_ / heads_.keys)),
                     {positions_, keys_, 1, heads_.dim});
    };
    return concat(
        {turned(slice(all, 1, 0, queries)), repeated(turned(slice(all, 1, queries, queries + keys))),
         repeated(slice(all, 1, queries + keys, queries + 2 * keys))},
        1);
  }

  Values gradients(const Derivation& node) const override {
    return {emit(Rotate(positions_, heads_, keys_, true), {node.dy[0], node.x[1]}, node.x[0].type())};
  }

  void run(const Launch& launch) const override {
    Matrix angles;
    if (float* table = launch.x[1].data)
      angles = packed_matrix(table + launch.range.feed->first_position * heads_.dim, positions_, heads_.dim);
    launch.kernels.run(kernel::Rotate{heads_.queries, heads_.dim, angles, backwards_,
                                      by_vector(launch.x[0], positions_),
                                      by_vector(launch.y[0], positions_)});
  }

  Traits traits() const override {
    return {.packed = packed_if_many(positions_, {1, 1}), .parts = positions_};
  }

 private:
  size_t positions_;
  HeadCounts heads_;
  size_t keys_;
  bool backwards_;
};

}  // namespace

Value rotary_angles(Graph& graph, const Rotary& rotary, size_t positions, size_t head_dim) {
  if (head_dim % 2 != 0)
    throw mistake("a head is {} wide, and rotary positions need an even width", head_dim);
  return graph.add(std::make_shared<Angles>(rotary, positions, head_dim), {},
                   {ValueType{{positions, head_dim}}})[0];
}

Value rotate(Value x, Value angles, HeadCounts heads, size_t keys) {
  if (!angles && keys == heads.keys) return x;
  x = per_sample(x);
  return emit(Rotate(x.vectors(), heads, keys, false), {x, angles},
              result_type({x}, vectors_of(x.vectors(), HeadCounts{heads.queries, keys, heads.dim}.width())));
}

}  // namespace lockstep::ir
