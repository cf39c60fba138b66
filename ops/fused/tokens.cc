#include "ops/fused/ops.h"

namespace lockstep::ir {
namespace {

kernel::Tokens tokens_in(const LaneRange& range, size_t count, kernel::Noise noise) {
  const size_t end = range.first_row + range.rows_of(Level::kSample);
  return {range.feed->numbers.row_range(range.first_row, end), count, noise_at(noise, range)};
}

}  // namespace

Value embed_tokens(Value table, Value positions, size_t count) {
  Tokens tokens;
  tokens.vectors = count;
  tokens.count = table.shape()[0];
  return emit(tokens, {table, positions},
              {vectors_of(count, table.dim()), ElementType::kFloat32, Level::kSample});
}

Value Tokens::decompose(const Values& inputs) const {
  const Value ids = cast(dense_features(inputs[0].graph(), {vectors}), ElementType::kInteger);
  const Value rows = take(inputs[0], ids, 0);
  return reshape(inputs[1] ? rows + slice(inputs[1], 0, 0, vectors) : rows, vectors_of(vectors, rows.dim()));
}

void Tokens::run(const Launch& launch) const {
  const Matrix y = by_vector(launch.y[0], vectors);
  const float* positions = launch.x[1].data;
  if (positions != nullptr) positions += launch.range.feed->first_position * y.width;
  launch.kernels.run(
      kernel::EmbedTokens{tokens_in(launch.range, count, noise), launch.x[0].data, positions, y});
}

Traits Tokens::traits() const { return {.packed = packed_if_many(vectors, {0, 1})}; }

Values Tokens::gradients(const Derivation& node) const {
  const auto backward = std::make_shared<TokensBackward>();
  backward->vectors = vectors;
  backward->noise = noise;
  backward->count = count;
  return node.y[0].graph().add(backward, {node.dy[0], {}},
                               {gradient_type(node.x[0]), gradient_type(node.x[1])});
}

void TokensBackward::run(const Launch& launch) const {
  launch.kernels.run(kernel::EmbedTokensBackward{
      tokens_in(launch.range, count, noise), launch.range.lane_rows * vectors,
      by_vector(launch.x[kDy], vectors), by_lane(launch.y[0]), by_lane(launch.y[1]), accumulates});
  if (const Matrix& dpositions = launch.y[1]; dpositions.data != nullptr)
    clear(launch.kernels, dpositions.columns(launch.x[kDy].width, dpositions.width - launch.x[kDy].width));
}

Traits TokensBackward::traits() const {
  return {.packed = packed_if_many(vectors, {bits(kDy)}),
          .overwrites = drops() ? bits(kDy) : 0,
          .in_place = accumulates ? std::optional<size_t>(kOther) : std::nullopt};
}

}  // namespace lockstep::ir
