#pragma once

#include "ops/fused/fused.h"
#include "ops/primitives/matrices.h"
#include "ops/primitives/primitives.h"

// The fused ops that passes look for, and what the fused ops share. A pass changes a copy of one.
namespace lockstep::ir {

// The noise at a launch's step and places. Outside training it drops nothing.
kernel::Noise noise_at(kernel::Noise noise, const LaneRange& range);

// The table, with its index and its gradients moved so that the lane's list lies as if it were the only one.
TableFeed table_of(const Launch& launch, const LookupShape& shape);

inline kernel::LaneGradients by_lane(const Matrix& gradient) { return {gradient.data, gradient.stride}; }

// The type of a parameter's gradient, or none if the parameter is absent.
inline std::optional<ValueType> gradient_type(Value parameter) {
  if (!parameter) return std::nullopt;
  return ValueType{parameter.shape(), ElementType::kFloat32, Level::kLane};
}

inline std::optional<ValueType> type_if(bool wanted, Value x) {
  return wanted ? std::optional(x.type()) : std::nullopt;
}

// Those of these operands that need a row for each vector.
inline Operands packed_if_many(size_t vectors, Operands operands) {
  return vectors > 1 ? operands : Operands{};
}

struct Dropout final : Op {
  kernel::Noise noise;

  Values gradients(const Derivation& node) const override;
  void run(const Launch& launch) const override;
  Traits traits() const override { return {.parts = Traits::kEachElement}; }
};

// An op whose kernel can go on to drop elements of each vector of its result.
struct DroppingOp : Op {
  size_t vectors = 1;
  kernel::Noise noise;

  bool drops() const { return noise.threshold > 0; }
};

// With the input kOther, the output kSum is that input plus y, and y itself is left only after a ReLU.
// kRoundedSum is the same in bf16.
struct Linear final : DroppingOp {
  enum In : std::uint8_t { kX, kWeight, kBias, kPacked, kOther, kInputs };
  enum Out : std::uint8_t { kY, kSlopes, kSum, kRoundedSum };

  kernel::LinearShape shape;
  Function activation = Function::kIdentity;
  bool adds_residual = false;

  Values gradients(const Derivation& node) const override;
  void run(const Launch& launch) const override;
  Value decompose(const Values& inputs) const override;
  Traits traits() const override;
  std::vector<Multiplication> multiplications() const override;
};

// With the input kOther, it adds its first gradient to that one. kKept is a ReLU's result, or a GELU's
// slopes.
struct LinearBackward final : Op {
  enum In : std::uint8_t { kDy, kX, kWeight, kPacked, kKept, kOther };

  explicit LinearBackward(Linear of) : forward(std::move(of)) {}

  Linear forward;
  bool accumulates = false;
  bool spares_dy = false;

  void run(const Launch& launch) const override;
  Traits traits() const override;
  std::vector<Multiplication> multiplications() const override;
};

// A weight, laid out as a device's kernels want it in `floats` of memory.
Value packed_weight(Value weight, const kernel::LinearShape& shape, size_t floats);

struct LayerNorm final : DroppingOp {
  enum In : std::uint8_t { kX, kWeight, kBias, kOther };
  enum Out : std::uint8_t { kY, kSum, kRoundedSum };

  kernel::NormRule rule;
  bool adds_residual = false;

  Values gradients(const Derivation& node) const override;
  void run(const Launch& launch) const override;
  Value decompose(const Values& inputs) const override;
  Traits traits() const override;
};

// With the input kOther, it adds its first gradient to that one.
struct LayerNormBackward final : DroppingOp {
  enum In : std::uint8_t { kDy, kX, kWeight, kOther };

  kernel::NormRule rule;
  bool accumulates = false;
  bool spares_dy = false;

  void run(const Launch& launch) const override;
  Traits traits() const override;
};

struct Tokens final : DroppingOp {
  size_t count = 0;

  Values gradients(const Derivation& node) const override;
  void run(const Launch& launch) const override;
  Value decompose(const Values& inputs) const override;
  Traits traits() const override;
};

// With the input kOther, it adds its first gradient to that one.
struct TokensBackward final : DroppingOp {
  enum In : std::uint8_t { kDy, kOther };

  size_t count = 0;
  bool accumulates = false;

  void run(const Launch& launch) const override;
  Traits traits() const override;
};

// Its second output is the scores' gradient.
struct CrossEntropy final : Op {
  enum In : std::uint8_t { kScores, kLabels, kWeights };

  Values gradients(const Derivation& node) const override;
  void run(const Launch& launch) const override;
  Value decompose(const Values& inputs) const override;
  Traits traits() const override;
};

// A CrossEntropy of the scores of `head`, which has no bias, activation or dropout. It takes the head's
// inputs and then the labels and the weights, and holds the scores of only a tile of vectors at a time.
Value head_cross_entropy(const Linear& head, const Values& inputs, Value labels, Value weights,
                         bool training);

struct Attention final : Op {
  kernel::AttentionShape shape;
  kernel::Noise noise;

  Values gradients(const Derivation& node) const override;
  void run(const Launch& launch) const override;
  Value decompose(const Values& inputs) const override;
  Traits traits() const override;
  std::vector<Multiplication> multiplications() const override;
};

}  // namespace lockstep::ir
