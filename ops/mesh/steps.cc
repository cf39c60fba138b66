#include "ops/mesh/steps.h"

#include <algorithm>
#include <limits>

#include "devices/thread_pool.h"
#include "ops/mesh/strided_copy.h"

namespace lockstep::sharding {
namespace {

using Dimensions = std::vector<StridedCopy::Dimension>;

// Calls launch(view) once or twice, where view(data) is part of `count` floats, in rows that threads can
// share.
template <class Launcher>
void in_rows(size_t count, const Launcher& launch) {
  constexpr size_t kWidth = 4096;
  const size_t rows = count / kWidth;
  if (rows > 0) launch([=](float* data) { return packed_matrix(data, rows, kWidth); });
  if (count % kWidth > 0)
    launch([=](float* data) { return packed_matrix(data + rows * kWidth, 1, count % kWidth); });
}

// Each y[i] = left[i] right[i]^T, by the kernels of a linear layer.
struct Products {
  Slot left = 0;
  Slot right = 0;
  size_t count = 0;
  size_t rows = 0;
  size_t depth = 0;
  size_t columns = 0;
  bool on_host = false;

  // A CPU's threads take bands of the columns, so that they share the packing, and a product with few rows.
  void operator()(const Launch& launch) const {
    constexpr size_t kBandColumns = 512;
    constexpr size_t kMultipliesPerTask = size_t{1} << 18;
    const size_t band = on_host ? std::min(columns, kBandColumns) : columns;
    const size_t bands = ceil_div(columns, band);
    const size_t per_task = on_host ? ceil_div(kMultipliesPerTask, rows * depth * band) : count;
    parallel_blocks(count * bands, per_task, [&](size_t begin, size_t end) {
      for (size_t task = begin; task < end; ++task) {
        const size_t first = task % bands * band;
        multiply(launch, task / bands, first, std::min(band, columns - first));
      }
    });
  }

  void multiply(const Launch& launch, size_t index, size_t first, size_t width) const {
    Device& device = launch.kernels.device();
    float* weight = launch.buffers[right] + (index * columns + first) * depth;
    Bytes aligned;
    if (!on_host && index > 0) {
      aligned = device.allocate_bytes(width * depth * sizeof(float));
      device.copy({nullptr, weight, aligned.size()}, aligned);
      weight = reinterpret_cast<float*>(aligned.data());
    }
    const kernel::LinearShape shape{rows, depth, width};
    const Bytes packed = device.allocate_bytes(launch.kernels.packed_bytes(shape));
    const kernel::LinearWeights weights{shape, weight, nullptr, packed.data()};
    launch.kernels.run(kernel::PackWeights{weights});
    launch.kernels.run(kernel::Linear{
        weights, packed_matrix(launch.buffers[left] + index * rows * depth, rows, depth),
        packed_matrix(launch.y + index * rows * columns, rows, columns).columns(first, width)});
  }
};

// Every launch covers all the shards of a bank, as an outermost dimension.
class Lowering {
 public:
  Lowering(const Devices& devices, const Flow& flow, size_t arguments)
      : devices_(devices), flow_(flow), shards_(devices.shards_per_bank), out_{arguments} {}

  Steps run() {
    slots_.reserve(flow_.nodes.size());
    auto block = flow_.blocks.begin();
    for (const Node& node : flow_.nodes) {
      if (node.type != mesh::Type::kFloat32)
        throw mistake("only float32 can run; other types are for roofline()");
      while (!gates_.empty() && gates_.back().first == slots_.size()) gates_.pop_back();
      for (; block != flow_.blocks.end() && block->begin == slots_.size(); ++block) add_gate(*block);
      slots_.push_back(lower(node));
    }
    out_.results.reserve(flow_.results.size());
    for (const NodeId result : flow_.results) out_.results.push_back(slots_[result]);
    return std::move(out_);
  }

 private:
  const Shape& shape_of(NodeId id) const { return flow_.nodes[id].shape; }

  Slot add(Step step) {
    if (!gates_.empty()) step.after.push_back(gates_.back().second);
    step.work = std::max(step.work, step.floats);
    out_.steps.push_back(std::move(step));
    return out_.arguments + out_.steps.size() - 1;
  }

  Slot add(std::vector<Slot> reads, size_t shard_floats, std::function<void(const Launch&)> launch,
           size_t shard_work = 0) {
    return add({std::move(reads), shards_ * shard_floats, shards_ * shard_work, std::move(launch)});
  }

  // A block starts once all that it reads is there. Otherwise a remat could compute again at once, and save
  // nothing.
  void add_gate(const Block& block) {
    Step gate;
    for (NodeId id = block.begin; id < block.end; ++id) {
      for (const NodeId input : flow_.nodes[id].inputs) {
        if (input < block.begin) gate.after.push_back(slots_[input]);
      }
    }
    const Slot slot = add(std::move(gate));
    gates_.emplace_back(block.end, slot);
  }

  Slot lower(const Node& node) {
    if (node.kind == Kind::kInput) return node.dim;
    if (node.kind == Kind::kFill) return fill(node);
    const Slot x = slots_[node.inputs[0]];
    const Shape& shape = shape_of(node.inputs[0]);
    switch (node.kind) {
      case Kind::kTranspose:
        return transposed(x, shape, node.order);
      case Kind::kBroadcast:
      case Kind::kSlice:
        return stretched_or_cut(node, x, shape);
      case Kind::kConcat:
        return concat(node);
      case Kind::kMap:
      case Kind::kMapBackward:
      case Kind::kCombine:
        return elementwise(node, x, slots_[node.inputs.back()]);
      case Kind::kSum:
        return sum(node, x, shape);
      case Kind::kProduct:
        return product(node);
      case Kind::kAllReduce:
      case Kind::kAllGather:
      case Kind::kReduceScatter:
      case Kind::kAllToAll:
      case Kind::kPermute:
        return collective(node, x, shape);
      default:
        return x;
    }
  }

  Slot fill(const Node& node) {
    const size_t count = shards_ * count_of(node.shape);
    return add({}, count_of(node.shape), [count, constant = node.constant](const Launch& launch) {
      launch.kernels.device().zero({nullptr, launch.y, count * sizeof(float)});
      if (constant == 0) return;
      in_rows(count, [&](const auto& view) {
        launch.kernels.run(
            kernel::Combine{kernel::Operator::kAdd, view(launch.y), {}, view(launch.y), constant});
      });
    });
  }

  Slot elementwise(const Node& node, Slot a, Slot b) {
    const size_t count = shards_ * count_of(node.shape);
    if (node.kind == Kind::kCombine) {
      return add({a, b}, count_of(node.shape),
                 [=, op = node.op, constant = node.constant,
                  binary = node.inputs.size() == 2](const Launch& launch) {
                   in_rows(count, [&](const auto& view) {
                     launch.kernels.run(kernel::Combine{op, view(launch.buffers[a]),
                                                        binary ? view(launch.buffers[b]) : Matrix(),
                                                        view(launch.y), constant});
                   });
                 });
    }
    return add(
        {a, b}, count_of(node.shape),
        [=, function = node.function, forward = node.kind == Kind::kMap](const Launch& launch) {
          in_rows(count, [&](const auto& view) {
            const Matrix x = view(launch.buffers[a]);
            if (forward) return launch.kernels.run(kernel::Map{function, x, view(launch.y)});
            launch.kernels.run(kernel::MapBackward{function, x, view(launch.buffers[b]), view(launch.y), x});
          });
        });
  }

  // A result of this shape, whose elements lie `steps` apart in a shard of `x_floats`, from `first` on.
  Slot copied(Slot x, size_t x_floats, const Shape& shape, const Shape& steps, size_t first = 0) {
    const size_t floats = count_of(shape);
    Dimensions dimensions(shape.size() + 1, {shards_, x_floats, floats});
    for (size_t dim = 0; dim < shape.size(); ++dim)
      dimensions[dim + 1] = {shape[dim], steps[dim], count_of(shape, dim + 1)};
    const StridedCopy copy(dimensions);
    if (copy.is_plain() && floats == x_floats) return x;
    return add({x}, floats,
               [=](const Launch& launch) { copy.run(launch.kernels, launch.buffers[x] + first, launch.y); });
  }

  Slot transposed(Slot x, const Shape& from, const std::vector<size_t>& order) {
    Shape shape(order.size());
    Shape steps(order.size());
    for (size_t dim = 0; dim < order.size(); ++dim) {
      shape[dim] = from[order[dim]];
      steps[dim] = count_of(from, order[dim] + 1);
    }
    return copied(x, count_of(from), shape, steps);
  }

  Slot stretched_or_cut(const Node& node, Slot x, const Shape& from) {
    Shape steps = steps_of(from);
    const size_t first = node.second * steps[node.dim];
    for (size_t dim = 0; dim < from.size(); ++dim) {
      if (from[dim] == 1) steps[dim] = 0;
    }
    return copied(x, count_of(from), node.shape, steps, first);
  }

  Slot concat(const Node& node) {
    const size_t rows = shards_ * count_of(node.shape, 0, node.dim);
    const size_t row_floats = count_of(node.shape, node.dim);
    std::vector<Slot> parts(node.inputs.size());
    std::vector<size_t> widths(parts.size());
    for (size_t i = 0; i < parts.size(); ++i) {
      parts[i] = slots_[node.inputs[i]];
      widths[i] = count_of(shape_of(node.inputs[i]), node.dim);
    }
    return add(parts, count_of(node.shape), [=](const Launch& launch) {
      float* y = launch.y;
      for (size_t i = 0; i < parts.size(); y += widths[i++]) {
        launch.kernels.run(kernel::Rearrange{.x = launch.buffers[parts[i]],
                                             .y = y,
                                             .rows = {rows, widths[i], row_floats},
                                             .columns = {widths[i], 1, 1}});
      }
    });
  }

  Slot sum(const Node& node, Slot x, const Shape& from) {
    const size_t sums = shards_ * count_of(from, 0, node.dim);
    const size_t entries = sums * from[node.dim];
    const size_t width = count_of(from, node.dim + 1);
    if (entries >= std::numeric_limits<std::uint32_t>::max())
      throw mistake("sum: shards of shape {} have more than 2^32 - 2 rows to add", text_of(from));
    const auto starts = Array<std::uint32_t>::allocate(sums + 1);
    for (size_t i = 0; i <= sums; ++i) starts[i] = static_cast<std::uint32_t>(i * from[node.dim]);
    std::vector<Array<std::uint32_t>> offsets(devices_.banks);
    for (size_t bank = 0; bank < offsets.size(); ++bank)
      offsets[bank] = devices_.group.device(bank).upload(starts);
    const auto reduce = [=](const Launch& launch) {
      launch.kernels.run(kernel::SegmentReduce{kernel::Reduction::kSum,
                                               {offsets[launch.bank].data(), sums, entries},
                                               {launch.buffers[x], entries, width, width},
                                               kernel::writing(packed_matrix(launch.y, sums, width))});
    };
    return add({x}, count_of(node.shape), reduce, count_of(from));
  }

  Slot relettered(Slot x, const Shape& shape, const std::string& from, const std::string& to) {
    std::vector<size_t> order(to.size());
    std::ranges::transform(to, order.begin(), [&](char letter) { return from.find(letter); });
    return transposed(x, shape, order);
  }

  Slot product(const Node& node) {
    constexpr size_t kMultipliesPerFloat = 8;
    ProductLetters roles(node.letters);
    // The sides swap if that spares the result a transpose.
    const size_t left = !roles.rows.empty() && node.letters[2] == roles.batch + roles.columns + roles.rows &&
                                !roles.columns.empty()
                            ? 1
                            : 0;
    if (left == 1) std::swap(roles.rows, roles.columns);
    const auto side = [&](size_t which, const std::string& own) {
      const NodeId input = node.inputs[which];
      return relettered(slots_[input], shape_of(input), node.letters[which], roles.batch + own + roles.depth);
    };
    const auto extent = [&](const std::string& some) {
      return ProductLetters::extent(some, node.letters[2], node.shape);
    };
    const Products products{side(left, roles.rows),
                            side(1 - left, roles.columns),
                            shards_ * extent(roles.batch),
                            extent(roles.rows),
                            ProductLetters::extent(roles.depth, node.letters[0], shape_of(node.inputs[0])),
                            extent(roles.columns),
                            devices_.group.device(0).kind() == "cpu"};
    const Slot y = add({products.left, products.right}, count_of(node.shape), products,
                       count_of(node.shape) * products.depth / kMultipliesPerFloat);
    const std::string letters = roles.batch + roles.rows + roles.columns;
    Shape shape(letters.size());
    std::ranges::transform(letters, shape.begin(), [&](char letter) { return extent({letter}); });
    return relettered(y, shape, letters, node.letters[2]);
  }

  // A schedule's pieces lie end to end, so on any other dimension they are first brought out, or after put
  // in.
  Slot collective(const Node& node, Slot x, const Shape& from) {
    const size_t ranks = devices_.grid.positions(node.axes);
    const size_t count = count_of(from);
    if (ranks == 1 && (node.kind != Kind::kPermute || !node.pairs.empty())) return x;
    const auto exchanged = [&](Slot input, MoveSchedule schedule) {
      return add({.reads = {input},
                  .floats = shards_ * count_of(node.shape),
                  .schedule = std::make_shared<MoveSchedule>(std::move(schedule)),
                  .members = devices_.grid.groups(node.axes)});
    };
    const auto split = [&] {
      return transposed(x, {count_of(from, 0, node.dim), ranks, count_of(from, node.dim) / ranks}, {1, 0, 2});
    };
    const auto joined = [&](Slot pieces, size_t dim) {
      return transposed(pieces, {ranks, count_of(node.shape, 0, dim), count_of(node.shape, dim) / ranks},
                        {1, 0, 2});
    };
    if (node.kind == Kind::kAllReduce) return exchanged(x, MoveSchedule::all_reduce(ranks, count, node.op));
    if (node.kind == Kind::kAllGather)
      return joined(exchanged(x, MoveSchedule::all_gather(ranks, count)), node.dim);
    if (node.kind == Kind::kReduceScatter)
      return exchanged(split(), MoveSchedule::reduce_scatter(ranks, count));
    if (node.kind == Kind::kAllToAll)
      return joined(exchanged(split(), MoveSchedule::all_to_all(ranks, count)), node.second);
    return exchanged(x, MoveSchedule::permute(ranks, count, node.pairs));
  }

  const Devices& devices_;
  const Flow& flow_;
  size_t shards_;
  Steps out_;
  std::vector<Slot> slots_;                     // By node. Nodes that only rename their input share its slot.
  std::vector<std::pair<NodeId, Slot>> gates_;  // Of the open blocks, each with its end.
};

}  // namespace

Steps lower_to_steps(const Devices& devices, const Flow& flow, size_t arguments) {
  return Lowering(devices, flow, arguments).run();
}

}  // namespace lockstep::sharding
