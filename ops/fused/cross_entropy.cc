#include "ops/fused/ops.h"

namespace lockstep::ir {
namespace {

// In fp32 a tile is one block of the sums over a lane's rows, so tiling changes no bit.
size_t tile_rows_of(const kernel::LinearShape& shape) {
  constexpr size_t kForMatrixUnits = 2048;
  return std::min(shape.lane_rows,
                  shape.precision == Precision::kFp32 ? kernel::kBlockDepth : kForMatrixUnits);
}

class HeadCrossEntropy final : public Op {
 public:
  enum In : std::uint8_t { kX, kWeight, kPacked, kLabels, kWeights };
  enum Out : std::uint8_t { kLosses, kDx, kDweight, kTile };

  HeadCrossEntropy(const kernel::LinearShape& shape, size_t vectors, bool training)
      : shape_(shape), vectors_(vectors), training_(training) {}

  Values gradients(const Derivation& node) const override { return {node.y[kDx], node.y[kDweight]}; }

  void run(const Launch& launch) const override {
    const size_t lane_rows = shape_.lane_rows;
    const size_t most = tile_rows_of(shape_);
    for (size_t lane = 0; lane < launch.range.lanes; ++lane) {
      for (size_t done = 0; done < lane_rows; done += most)
        run_tile(launch, lane * lane_rows + done, std::min(most, lane_rows - done));
    }
    const Matrix& losses = launch.y[kLosses];
    clear(launch.kernels, losses.row_range(launch.range.samples, losses.rows));
  }

  Traits traits() const override { return {.packed = {bits(kX, kLabels, kWeights), bits(kLosses, kDx)}}; }

  std::vector<Multiplication> multiplications() const override {
    return std::vector<Multiplication>(1 + (training_ ? 1 : 0) + (shape_.input_gradient ? 1 : 0),
                                       {1, vectors_, shape_.inputs, shape_.outputs});
  }

 private:
  void run_tile(const Launch& launch, size_t first, size_t rows) const {
    const auto part = [&](const Matrix& matrix) {
      return matrix.data == nullptr ? matrix : by_vector(matrix, vectors_).row_range(first, first + rows);
    };
    kernel::LinearWeights weights{shape_, launch.x[kWeight].data, nullptr,
                                  reinterpret_cast<std::byte*>(launch.x[kPacked].data)};
    weights.shape.lane_rows = rows;
    const Matrix scores{launch.y[kTile].data, rows, shape_.outputs,
                        launch.y[kTile].width / tile_rows_of(shape_)};
    launch.kernels.run(kernel::Linear{weights, part(launch.x[kX]), scores});
    const size_t labelled = std::clamp(launch.range.samples * vectors_, first, first + rows) - first;
    launch.kernels.run(kernel::Loss{kernel::Objective::kSoftmax, scores, launch.x[kLabels].data + first,
                                    labelled, launch.range.feed->gradient_scale,
                                    launch.y[kLosses].data + first, scores, 1,
                                    launch.x[kWeights].data + first});
    if (!training_) return;
    const Matrix& dweight = launch.y[kDweight];
    launch.kernels.run(kernel::LinearBackward{
        .weights = weights,
        .x = part(launch.x[kX]),
        .dy = scores,
        .dx = part(launch.y[kDx]),
        .dweight = {dweight.row(first / shape_.lane_rows), round_up(dweight.width, 64)},
        .adds_to_dweight = first % shape_.lane_rows > 0});
  }

  kernel::LinearShape shape_;
  size_t vectors_;
  bool training_;
};

}  // namespace

Value CrossEntropy::decompose(const Values& inputs) const {
  const size_t vectors = inputs[kScores].vectors();
  const Value scores = reshape(inputs[kScores], {vectors, inputs[kScores].dim()});
  const Value label = cast(reshape(inputs[kLabels], {vectors, 1}), ElementType::kInteger);
  return -flatten(take(log_softmax(scores, 1), label, 1)) * inputs[kWeights];
}

Values CrossEntropy::gradients(const Derivation& node) const { return {node.y[1]}; }

void CrossEntropy::run(const Launch& launch) const {
  const Matrix& losses = launch.y[0];
  const size_t samples = launch.range.samples;
  launch.kernels.run(kernel::Loss{kernel::Objective::kSoftmax, by_vector(launch.x[kScores], losses.width),
                                  launch.x[kLabels].data, samples * losses.width,
                                  launch.range.feed->gradient_scale, losses.data,
                                  by_vector(launch.y[1], losses.width), 1, launch.x[kWeights].data});
  clear(launch.kernels, losses.row_range(samples, losses.rows));
}

Traits CrossEntropy::traits() const { return {.packed = {bits(kScores, kLabels, kWeights), bits(0, 1)}}; }

Value head_cross_entropy(const Linear& head, const Values& inputs, Value labels, Value weights,
                         bool training) {
  const Value x = inputs[Linear::kX];
  const Value weight = inputs[Linear::kWeight];
  // An odd number of cache lines spreads a column over the cache's sets.
  const size_t stride = (ceil_div(head.shape.outputs, 16) | 1U) * 16;
  return x.graph().add(
      std::make_shared<HeadCrossEntropy>(head.shape, head.vectors, training),
      {x, weight, inputs[Linear::kPacked], labels, weights},
      {result_type({x}, {head.vectors}), type_if(head.shape.input_gradient, x),
       gradient_type(training ? weight : Value()),
       ValueType{{tile_rows_of(head.shape), stride}, ElementType::kFloat32, Level::kLane}})[0];
}

Value cross_entropy(Value scores, Value labels, Value weights) {
  scores = per_sample(scores);
  const Values inputs{scores, per_sample(flatten(labels)), per_sample(flatten(weights))};
  return scores.graph().add(std::make_shared<CrossEntropy>(), inputs,
                            {result_type({scores}, {scores.vectors()}), scores.type()})[0];
}

}  // namespace lockstep::ir
