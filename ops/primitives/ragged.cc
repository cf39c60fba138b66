// The primitives that lead from one level to another, and that read across the positions of a sequence.
#include "ops/primitives/matrices.h"
#include "ops/primitives/primitives.h"

namespace lockstep::ir {
namespace {

ValueType at_level(ValueType type, Level level) {
  type.level = level;
  return type;
}

struct SpreadOverSamples final : Op {
  Values gradients(const Derivation& node) const override { return {sum_samples(node.dy[0])}; }

  void run(const Launch& launch) const override {
    const Matrix& x = launch.x[0];
    const Matrix& y = launch.y[0];
    const size_t lane_rows = launch.range.lane_rows;
    launch.kernels.run(kernel::Rearrange{.x = x.data,
                                         .y = y.data,
                                         .planes = {x.rows, x.stride, lane_rows * y.stride},
                                         .rows = {lane_rows, 0, y.stride},
                                         .columns = {y.width, 1, 1}});
  }
};

struct SpreadOverPositions final : Op {
  Values gradients(const Derivation& node) const override { return {sum_positions(node.dy[0])}; }

  void run(const Launch& launch) const override {
    launch.kernels.run(
        kernel::Gather{launch.x[0], launch.range.sequence->rows, launch.range.samples, launch.y[0]});
  }
};

struct SumPositions final : Op {
  Values gradients(const Derivation& node) const override { return {spread(node.dy[0], node.x[0].level())}; }

  void run(const Launch& launch) const override {
    const kernel::Segments segments{launch.range.sequence->offsets, launch.y[0].rows, launch.range.samples};
    launch.kernels.run(kernel::SegmentReduce{kernel::Reduction::kSum, segments, kernel::reading(launch.x[0]),
                                             kernel::writing(launch.y[0])});
  }
};

struct PositionIndex final : Op {
  void run(const Launch& launch) const override {
    const Matrix& y = launch.y[0];
    const size_t count = launch.range.samples;
    copy_rows(launch.kernels, {launch.range.sequence->indices, count, 1, 1}, y.row_range(0, count));
    clear(launch.kernels, y.row_range(count, y.rows));
  }
};

// The three products of a sequence with itself. The gradients of each are two of the others.
class SelfProduct final : public Op {
 public:
  enum class Form : std::uint8_t {
    kDots,   // y[i, j] = a[i] . b[j]
    kMix,    // y[i] = the sum of a[i, j] b[j]
    kUnmix,  // y[j] = the sum of a[i, j] b[i]
  };

  SelfProduct(Form form, size_t heads, size_t longest, size_t head_dim)
      : form_(form), heads_(heads), longest_(longest), head_dim_(head_dim) {}

  Value of(Value a, Value b) const {
    const Shape shape = form_ == Form::kDots ? Shape{heads_, longest_} : Shape{heads_ * head_dim_};
    return emit(*this, {a, b}, result_type({a, b}, shape));
  }

  Values gradients(const Derivation& node) const override {
    const auto as = [&](Form form) { return SelfProduct(form, heads_, longest_, head_dim_); };
    const Value g = node.dy[0];
    const Value a = node.x[0];
    const Value b = node.x[1];
    if (form_ == Form::kDots) return {as(Form::kMix).of(g, b), as(Form::kUnmix).of(g, a)};
    if (form_ == Form::kMix) return {as(Form::kDots).of(g, b), as(Form::kUnmix).of(a, g)};
    return {as(Form::kDots).of(b, g), as(Form::kMix).of(a, g)};
  }

  void run(const Launch& launch) const override {
    const bool dots = form_ == Form::kDots;
    const Matrix& y = launch.y[0];
    clear(launch.kernels, y.row_range(dots ? 0 : launch.range.samples, y.rows));
    for_each_sequence(launch, [&](size_t begin, size_t end) {
      const auto by_head = [&]<class T>(MatrixView<T> matrix, bool is_square, bool transposed) {
        return kernel::MatrixBatch<T>{
            matrix.row_range(begin, end).columns(0, is_square ? end - begin : head_dim_),
            is_square ? longest_ : head_dim_, transposed};
      };
      launch.kernels.run(
          kernel::BatchedProduct{heads_, by_head(ConstMatrix(launch.x[0]), !dots, form_ == Form::kUnmix),
                                 by_head(ConstMatrix(launch.x[1]), false, dots), by_head(y, dots, false)});
    });
  }

  std::vector<Multiplication> multiplications() const override { return {{heads_, 1, head_dim_, longest_}}; }

 private:
  Form form_;
  size_t heads_;
  size_t longest_;
  size_t head_dim_;
};

}  // namespace

Value spread(Value x, Level level) {
  if (x.level() == Level::kLane) x = emit(SpreadOverSamples(), {x}, at_level(x.type(), Level::kSample));
  return is_ragged(level) ? emit(SpreadOverPositions(), {x}, at_level(x.type(), level)) : x;
}

Value sum_positions(Value x) { return emit(SumPositions(), {x}, at_level(x.type(), Level::kSample)); }

Value position_index(Graph& graph, Level ragged) {
  return graph.add(std::make_shared<PositionIndex>(), {}, {ValueType{{}, ElementType::kInteger, ragged}})[0];
}

Value position_dots(Value left, Value right, size_t heads, size_t longest) {
  return SelfProduct(SelfProduct::Form::kDots, heads, longest, left.width() / heads)
      .of(flatten(left), flatten(right));
}

Value mix_positions(Value weights, Value values) {
  const size_t heads = weights.vectors();
  return SelfProduct(SelfProduct::Form::kMix, heads, weights.dim(), values.width() / heads)
      .of(weights, flatten(values));
}

}  // namespace lockstep::ir
