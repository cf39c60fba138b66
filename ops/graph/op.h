#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "ops/graph/feed.h"
#include "ops/kernels/kernels.h"

namespace lockstep {

// One sample's value: `vectors` vectors of `dim` floats, end to end.
struct Shape {
  std::size_t vectors = 1;
  std::size_t dim = 0;
  bool rectified = false;  // It has been through a ReLU.

  std::size_t width() const { return vectors * dim; }
};

// What decides how an op's weights are packed.
struct Packing {
  std::size_t lane_rows = 0;
  bool training = false;
  bool input_gradient = false;
  Precision precision = Precision::kFp32;
};

// What an op asks of a plan.
struct Needs {
  bool inputs = true;  // Whether its backward pass reads its inputs,
  bool result = true;  // and its result.
  // Its kernels take a row for each vector, so the rows of its matrices must lie end to end.
  bool by_vector = false;
  std::size_t saved = 0;  // Floats for each sample that its forward pass leaves for its backward pass.
  // Its result is its inputs side by side, so a plan may lay them there and copy nothing.
  bool joins_inputs = false;
  // Each input's gradient is its own, so a plan may make one of them the same memory.
  bool shares_gradient = false;
  // In bf16, it can write its result and its input's gradient narrow; see kernel::Narrow.
  bool writes_narrow = false;
  // In bf16, it rounds its input and its gradient anyway, and can read them narrow.
  bool reads_narrow = false;
  // Its result is the sum of its inputs, which a plan may leave to one of them.
  bool adds_inputs = false;
  // It can be that one; see kernel::Residual.
  bool takes_residual = false;
  // It can add its input's gradient to what another reader of that input has written.
  bool adds_to_gradient = false;
};

// What sets the speed of an op's products.
struct Products {
  bool attention = false;
  bool rectified_input = false;   // Zeros that the forward product may skip,
  bool rectified_output = false;  // and those that the two backward ones may.
};

// What an op is given for one launch over some of a feed's lanes.
struct Pass {
  Kernels& kernels;
  const Feed& feed;
  std::size_t first_row = 0;  // In the feed.
  std::size_t samples = 0;    // Rows that are not padding.
  std::size_t lane_rows = 0;
  bool training = false;
  Precision precision = Precision::kFp32;
  const float* one = nullptr;  // A 1 in the device's memory.

  const float* weights = nullptr;   // The flat vector,
  kernel::LaneGradients gradients;  // and each lane's gradient of it.
  std::byte* packed = nullptr;      // This op's room; see Op::packed_bytes().

  std::span<const Matrix> x;
  Matrix y;
  Matrix saved;
  Matrix dy;                   // The op's to overwrite.
  std::span<const Matrix> dx;  // Null data where nothing upstream learns.
  kernel::Narrow narrow;
  kernel::Residual residual;
  bool adds_to_dx = false;

  kernel::LaneGradients gradient_at(std::optional<std::size_t> offset) const {
    return {offset ? gradients.first + *offset : nullptr, gradients.lane_stride};
  }

  // Does nothing when `to` is not wanted, or when the plan has laid it over `from`.
  void copy(ConstMatrix from, Matrix to) const {
    if (to.data != nullptr && to.data != from.data)
      kernels.run(kernel::Map{kernel::Function::kIdentity, from, to});
  }
};

// Zeroes a view, as a gather in which every row is padding.
inline void clear(Kernels& kernels, Matrix view) {
  if (view.width > 0) kernels.run(kernel::Gather{.table = {nullptr, 0, view.width, view.width}, .y = view});
}

// One kind of layer. Its constructor takes a Declaration, checks it, and sets the shape and the cost;
// its passes launch kernels, each of which has a plain reference in reference/.
class Op {
 public:
  virtual ~Op() = default;

  Shape shape() const { return shape_; }
  // Of one sample's forward pass, counting products only.
  double flops() const { return flops_; }
  const Products& products() const { return products_; }
  const Needs& needs() const { return needs_; }

  virtual void forward(const Pass& pass) const = 0;
  virtual void backward(const Pass& pass) const = 0;

  // Takes over the work of `next`, the only reader of its result, if one kernel can do both.
  virtual bool absorb(const Op& /*next*/) { return false; }
  // The offset of a [rows, width] weight that a later op may use too. That op writes its gradient first.
  virtual std::optional<std::size_t> lend_weights(std::size_t /*rows*/, std::size_t /*width*/) { return {}; }

  // Room for a form of its weights that is made once a step, by pack().
  virtual std::size_t packed_bytes(Kernels& /*kernels*/, Packing /*packing*/) const { return 0; }
  virtual void pack(Kernels& /*kernels*/, Packing /*packing*/, const float* /*weights*/,
                    std::byte* /*room*/) const {}

 protected:
  // A row for each of the result's vectors, or for what lies beside it in an input; see Needs::by_vector.
  template <class T>
  MatrixView<T> by_vector(MatrixView<T> matrix) const {
    const std::size_t count = shape_.vectors;
    if (count == 1) return matrix;
    return {matrix.data, matrix.rows * count, matrix.width / count, matrix.width / count};
  }
  kernel::Residual by_vector(const kernel::Residual& residual) const {
    return {by_vector(residual.other), by_vector(residual.sum)};
  }

  Shape shape_;
  Needs needs_;
  double flops_ = 0;
  Products products_;
};

}  // namespace lockstep
