// The batched matrix product, written as an einsum of two operands.

#include <algorithm>
#include <map>

#include "base/text.h"
#include "ops/graph/op.h"
#include "ops/primitives/primitives.h"

namespace lockstep::ir {
namespace {

bool has_letter(const std::string& term, char letter) { return term.find(letter) != std::string::npos; }

// A product's letters, by their part in a batch of matrix multiplications.
struct Roles {
  explicit Roles(const Letters& letters) {
    const auto& [left, right, result] = letters;
    for (const char letter : result)
      (!has_letter(right, letter) ? rows : has_letter(left, letter) ? batch : columns) += letter;
    for (const char letter : left) {
      if (!has_letter(result, letter)) depth += letter;
    }
  }

  std::string batch;
  std::string rows;
  std::string columns;
  std::string depth;
};

// What the mapped axis is to the multiplications.
enum class Samples : std::uint8_t {
  kBatch,  // Each lane or sample has its own.
  kRows,   // One side is shared, so a lane's samples make one tall matrix.
  kDepth,  // That side's gradient, which sums over a lane's samples.
};

Value add_product(const Letters& letters, Value left, Value right, Samples samples);

Value relettered(Value x, const std::string& from, const std::string& to) {
  std::vector<size_t> order(to.size());
  std::ranges::transform(to, order.begin(), [&](char letter) { return from.find(letter); });
  return transpose(x, order);
}

class Product final : public Op {
 public:
  Product(Letters letters, std::map<char, size_t> extents, Samples samples, bool left_is_shared)
      : letters_(std::move(letters)), roles_(letters_), samples_(samples), left_is_shared_(left_is_shared) {
    const auto extent = [&](const std::string& some) {
      size_t count = 1;
      for (const char letter : some) count *= extents[letter];
      return count;
    };
    size_ = {extent(roles_.batch), extent(roles_.rows), extent(roles_.depth), extent(roles_.columns)};
    left_transposed_ = samples == Samples::kDepth || letters_[0] != kernel_letters()[0];
    right_transposed_ = letters_[1] != kernel_letters()[1];
    for (size_t dim = 0; dim < letters_[2].size() && leads_each_side(dim); ++dim)
      parts_ *= extents[letters_[2][dim]];
  }

  Values gradients(const Derivation& node) const override {
    if (samples_ == Samples::kDepth) return Op::gradients(node);
    const auto& [left, right, result] = letters_;
    const auto gradient = [&](size_t side, const Letters& letters, Value a, Value b) {
      if (!node.wanted[side]) return Value();
      const bool of_shared_side = samples_ == Samples::kRows && node.x[side].level() == Level::kShared;
      return of_shared_side ? add_product(letters, a, b, Samples::kDepth) : product(letters, a, b);
    };
    const Value of_right = gradient(1, {left, result, right}, node.x[0], node.dy[0]);
    return {gradient(0, {result, right, left}, node.dy[0], node.x[1]), of_right};
  }

  bool has_kernel() const override { return !swaps_sides() && letters_ == kernel_letters_near(); }

  Value decompose(const Values& inputs) const override {
    if (has_kernel()) return {};
    const auto& [left, right, result] = letters_;
    if (swaps_sides()) return add_product({right, left, result}, inputs[1], inputs[0], samples_);
    const Letters near = kernel_letters_near();
    const Value a = relettered(inputs[0], left, near[0]);
    const Value b = relettered(inputs[1], right, near[1]);
    return relettered(add_product(near, a, b, samples_), near[2], result);
  }

  // Where samples are rows or depth, the batch's letters lie within each sample, so each index is a launch.
  void run(const Launch& launch) const override {
    const bool apart = samples_ == Samples::kBatch;
    const size_t count = apart ? launch.y[0].rows * size_.batch : launch.range.lanes;
    for (size_t i = 0; i < (apart ? 1 : size_.batch); ++i) {
      const Part part{launch.range.lane_rows, i};
      ConstMatrix right = launch.x[1];
      if (samples_ == Samples::kRows) right.stride = 0;
      launch.kernels.run(kernel::BatchedProduct{
          count, matrices(ConstMatrix(launch.x[0]), size_.rows, size_.depth, left_transposed_, part, !apart),
          matrices(right, size_.depth, size_.columns, right_transposed_, part, samples_ == Samples::kDepth),
          matrices(launch.y[0], size_.rows, size_.columns, false, part, samples_ == Samples::kRows)});
    }
  }

  Traits traits() const override {
    Operands packed;
    if (samples_ == Samples::kBatch && size_.batch > 1) packed = {bits(0, 1), 1};
    if (samples_ == Samples::kRows && size_.rows > 1) packed = {1, 1};
    if (samples_ == Samples::kDepth && size_.depth > 1) packed = {bits(0, 1)};
    return {.packed = packed, .parts = parts_};
  }

  std::vector<Multiplication> multiplications() const override { return {size_}; }

 private:
  struct Part {
    size_t lane_rows = 0;
    size_t index = 0;  // In the batch.
  };

  // The matrices in an operand. With `stacked`, each is those of a lane's samples, one above the other.
  template <class T>
  kernel::MatrixBatch<T> matrices(MatrixView<T> operand, size_t height, size_t width, bool transposed,
                                  Part part, bool stacked) const {
    if (transposed) std::swap(height, width);
    if (stacked) {
      const size_t stride = height == 1 ? operand.stride : size_.batch * width;
      return {{operand.data + part.index * width, part.lane_rows * height, width, stride},
              part.lane_rows * operand.stride,
              transposed};
    }
    const size_t step = samples_ == Samples::kBatch && size_.batch > 1 ? height * width : operand.stride;
    return {{operand.data + part.index * height * width, height, width, width}, step, transposed};
  }

  // The order in which the kernel takes the operands' dimensions, and gives the result's.
  Letters kernel_letters() const {
    const auto& [batch, rows, columns, depth] = roles_;
    if (samples_ == Samples::kRows)
      return {rows + batch + depth, batch + depth + columns, rows + batch + columns};
    if (samples_ == Samples::kDepth)
      return {depth + batch + rows, depth + batch + columns, batch + rows + columns};
    return {batch + rows + depth, batch + depth + columns, batch + rows + columns};
  }

  // The same, but with one side transposed if it is so already.
  Letters kernel_letters_near() const {
    const auto& [batch, rows, columns, depth] = roles_;
    Letters near = kernel_letters();
    if (samples_ != Samples::kDepth && near[1] != letters_[1] && letters_[1] == batch + columns + depth) {
      near[1] = letters_[1];
    } else if (samples_ == Samples::kBatch && letters_[0] == batch + depth + rows) {
      near[0] = letters_[0];
    }
    return near;
  }

  // A shared side goes on the right. Otherwise the sides swap if that spares the result a transpose.
  bool swaps_sides() const {
    if (samples_ == Samples::kRows) return left_is_shared_;
    return !roles_.rows.empty() && !roles_.columns.empty() &&
           letters_[2] == roles_.batch + roles_.columns + roles_.rows;
  }

  // Whether the result's letter at `dim` stands there in each side that is not shared.
  bool leads_each_side(size_t dim) const {
    const auto leads = [&](size_t side) {
      return dim < letters_[side].size() && letters_[side][dim] == letters_[2][dim];
    };
    return samples_ == Samples::kRows ? leads(left_is_shared_ ? 1 : 0) : leads(0) && leads(1);
  }

  Letters letters_;
  Roles roles_;
  Samples samples_;
  bool left_is_shared_;
  Multiplication size_;
  bool left_transposed_ = false;
  bool right_transposed_ = false;
  size_t parts_ = 1;
};

Value add_product(const Letters& letters, Value left, Value right, Samples samples) {
  const auto misfit = [&](const std::string& cause) {
    return mistake("the product {},{}->{} does not fit the shapes {} and {}: {}", letters[0], letters[1],
                   letters[2], text_of(left.shape()), text_of(right.shape()), cause);
  };
  for (const std::string& term : letters) {
    for (const char letter : term) {
      if (std::ranges::count(term, letter) > 1) throw misfit(fmt::format("{} is twice in one term", letter));
      if (std::ranges::count_if(letters, [=](const std::string& each) { return has_letter(each, letter); }) <
          2)
        throw misfit(fmt::format("{} is in only one term", letter));
    }
  }
  std::map<char, size_t> extents;
  for (const size_t side : {0, 1}) {
    const Shape& shape = (side == 0 ? left : right).shape();
    if (shape.size() != letters[side].size()) throw misfit("each dimension needs one letter");
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      if (extents.try_emplace(letters[side][dim], shape[dim]).first->second != shape[dim])
        throw misfit(fmt::format("{} has two lengths", letters[side][dim]));
    }
  }
  Shape shape(letters[2].size());
  std::ranges::transform(letters[2], shape.begin(), [&](char letter) { return extents[letter]; });
  ValueType type = result_type({left, right}, shape);
  if (samples == Samples::kDepth) type.level = Level::kLane;
  return emit(Product(letters, extents, samples, left.level() == Level::kShared), {left, right}, type);
}

}  // namespace

Letters parse_einsum(std::string_view formula) {
  const auto unreadable = [&] {
    return mistake("einsum: {} is not of the form \"ij,jk->ik\"", quoted_text(formula));
  };
  const size_t comma = formula.find(',');
  const size_t arrow = formula.find("->", comma);
  if (arrow == std::string_view::npos) throw unreadable();
  Letters letters{std::string(trim(formula.substr(0, comma))),
                  std::string(trim(formula.substr(comma + 1, arrow - comma - 1))),
                  std::string(trim(formula.substr(arrow + 2)))};
  for (const std::string& term : letters) {
    if (lower(term).find_first_not_of("abcdefghijklmnopqrstuvwxyz") != std::string::npos) throw unreadable();
  }
  return letters;
}

Value product(const Letters& letters, Value left, Value right) {
  const auto [lowest, highest] = std::minmax({left.level(), right.level()});
  if (lowest == Level::kShared && highest >= Level::kSample)
    return add_product(letters, left, right, Samples::kRows);
  left = lift(left, highest);
  return add_product(letters, left, lift(right, highest), Samples::kBatch);
}

Value matmul(Value left, Value right) {
  const Shape a = left.shape();
  const Shape& b = right.shape();
  if (a.empty() || b.empty() || a.back() != b[b.size() - std::min<size_t>(b.size(), 2)])
    throw mistake("the shapes {} and {} cannot be multiplied as matrices", text_of(a), text_of(b));
  const auto batch_of = [](const Shape& shape) {
    return Shape(shape.data(), &shape[shape.size() - std::min<size_t>(shape.size(), 2)]);
  };
  const Shape batch = broadcast_shape(batch_of(a), batch_of(b));
  // A side that would be stretched along a dimension goes without that dimension's letter.
  Letters letters;
  std::array<Shape, 2> shapes;
  const auto give = [&](size_t side, char letter, size_t extent) {
    letters[side] += letter;
    shapes[side].push_back(extent);
  };
  for (size_t dim = 0; dim < batch.size(); ++dim) {
    const auto letter = static_cast<char>('A' + dim);
    if (of_rank(batch_of(a), batch.size())[dim] == batch[dim]) give(0, letter, batch[dim]);
    if (of_rank(batch_of(b), batch.size())[dim] == batch[dim]) give(1, letter, batch[dim]);
    letters[2] += letter;
  }
  if (a.size() > 1) give(0, 'i', a[a.size() - 2]);
  for (const size_t side : {0, 1}) give(side, 'k', a.back());
  if (b.size() > 1) give(1, 'j', b.back());
  letters[2].append(a.size() > 1 ? "i" : "").append(b.size() > 1 ? "j" : "");
  left = reshape(left, shapes[0]);
  return product(letters, left, reshape(right, shapes[1]));
}

}  // namespace lockstep::ir
