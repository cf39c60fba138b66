#include <cmath>

#include "ops/fused/ops.h"

namespace lockstep::ir {
namespace {

// Calls run(shape, rows), where rows(matrix) has a row for each position. That is once for all samples, or at
// a ragged level, once for each sequence.
template <class Run>
void over_sequences(const Launch& launch, kernel::AttentionShape shape, const Run& run) {
  shape.precision = launch.range.precision;
  if (launch.range.sequence == nullptr)
    return run(shape, [&](const Matrix& matrix) { return by_vector(matrix, shape.positions); });
  for_each_sequence(launch, [&](size_t begin, size_t end) {
    shape.positions = end - begin;
    run(shape, [&](const Matrix& matrix) { return matrix.row_range(begin, end); });
  });
  clear(launch.kernels, launch.y[0].row_range(launch.range.samples, launch.y[0].rows));
}

kernel::Noise noise_over(const kernel::AttentionShape& shape, kernel::Noise noise, const Launch& launch) {
  noise.rows_per_place = static_cast<std::uint32_t>(shape.positions);
  return noise_at(noise, launch.range);
}

// Lays the shares out as AttentionShape::element() does.
Value dropped(Value shares, const kernel::Noise& noise) {
  const size_t count = shares.dim();
  Values parts{transpose(shares, {0, 2, 1})};
  if (count % 8 != 0)
    parts.push_back(broadcast(scalar(shares.graph(), 0), {shares.shape()[0], count, 8 - count % 8}));
  return transpose(slice(dropout(concat(parts, 2), noise), 2, 0, count), {0, 2, 1});
}

// The scores and the weighted values, counted as one. Causal attention skips almost half of each.
Multiplication multiplication_of(const kernel::AttentionShape& shape) {
  const size_t depth = shape.causal ? shape.positions + 1 : 2 * shape.positions;
  return {shape.heads, shape.positions, depth, shape.head_dim, Multiplication::Kind::kAttention};
}

class AttentionBackward final : public Op {
 public:
  enum In : std::uint8_t { kDy, kX, kY, kLogSums };

  AttentionBackward(const kernel::AttentionShape& shape, const kernel::Noise& noise)
      : shape_(shape), noise_(noise) {}

  void run(const Launch& launch) const override {
    const Operands& narrow = launch.narrow;
    over_sequences(launch, shape_, [&](const kernel::AttentionShape& shape, const auto& rows) {
      launch.kernels.run(kernel::AttentionBackward{
          shape,
          rows(launch.x[kX]),
          rows(launch.x[kY]),
          rows(launch.x[kLogSums]),
          rows(launch.x[kDy]),
          rows(launch.y[0]),
          {narrow.has_input(kX), narrow.has_input(kY), narrow.has_input(kDy), narrow.has_output(0)},
          noise_over(shape, noise_, launch)});
    });
  }

  Traits traits() const override {
    return {.packed = packed_if_many(shape_.positions, {bits(kDy, kX, kY, kLogSums), 1}),
            .narrow = {bits(kDy, kX, kY), 1}};
  }
  std::vector<Multiplication> multiplications() const override {
    return std::vector(2, multiplication_of(shape_));
  }

 private:
  kernel::AttentionShape shape_;
  kernel::Noise noise_;
};

}  // namespace

Value attention(Value x, size_t heads, bool causal, const kernel::Noise& noise) {
  const auto op = std::make_shared<Attention>();
  op->shape = {x.vectors(), heads, x.dim() / (3 * heads), causal};
  op->noise = noise;
  x = per_sample(x);
  return x.graph().add(op, {x},
                       {result_type({x}, vectors_of(x.vectors(), op->shape.width())),
                        result_type({x}, {x.vectors(), heads})})[0];
}

Value Attention::decompose(const Values& inputs) const {
  if (is_ragged(inputs[0].level())) return {};
  const size_t count = shape.positions;
  const Value qkv = reshape(inputs[0], {count, 3, shape.heads, shape.head_dim});
  const auto part = [&](size_t i) {
    return reshape(slice(qkv, 1, i, i + 1), {count, shape.heads, shape.head_dim});
  };
  const Value queries = part(0);
  Value scores =
      product({"qhe", "khe", "hqk"}, queries, part(1)) / std::sqrt(static_cast<float>(shape.head_dim));
  if (shape.causal) {
    const Value keys = iota(qkv.graph(), count);
    const Value visible = combine(Operator::kLessEqual, keys, reshape(keys, {count, 1}));
    scores = where(visible, scores, scalar(qkv.graph(), -INFINITY));
  }
  const Value weights = softmax(scores, 2);
  return product({"hqk", "khe", "qhe"}, noise.threshold > 0 ? dropped(weights, noise) : weights, part(2));
}

void Attention::run(const Launch& launch) const {
  over_sequences(launch, shape, [&](const kernel::AttentionShape& each, const auto& rows) {
    launch.kernels.run(kernel::Attention{each,
                                         rows(launch.x[0]),
                                         rows(launch.y[0]),
                                         rows(launch.y[1]),
                                         {launch.narrow.has_input(0), launch.narrow.has_output(0)},
                                         noise_over(each, noise, launch)});
  });
}

Traits Attention::traits() const {
  return {.packed = packed_if_many(shape.positions, {1, bits(0, 1)}), .narrow = {1, 1}};
}

std::vector<Multiplication> Attention::multiplications() const { return {multiplication_of(shape)}; }

Values Attention::gradients(const Derivation& node) const {
  return {
      emit(AttentionBackward(shape, noise), {node.dy[0], node.x[0], node.y[0], node.y[1]}, node.x[0].type())};
}

}  // namespace lockstep::ir
