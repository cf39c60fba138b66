#include <algorithm>
#include <bit>
#include <utility>

#include "ops/kernels/cuda/linear.h"
#include "ops/kernels/cuda/recorder.h"
#include "ops/kernels/kernels.h"
#include "ops/kernels/launch_size.h"

namespace lockstep::gpu {
namespace {

// Turns each kernel's arguments into launches and products.
class QueueKernels final : public Kernels {
 public:
  QueueKernels(const std::shared_ptr<Device>& device, std::unique_ptr<Queue> queue)
      : recorder_(Recorder::over(device, std::move(queue))), gpu_{*device, *recorder_} {}

  Device& device() const override { return gpu_.device; }
  std::string library() const override { return gpu_.queue.library(); }
  std::string processor() const override { return gpu_.device.processor() + ", " + library(); }
  size_t lanes_per_launch() const override { return kGpuLanesPerLaunch; }
  Precision precision_for(Precision wanted) const override { return wanted; }
  bool keeps_narrow() const override { return true; }
  bool adds_residuals() const override { return true; }
  size_t packed_bytes(const kernel::LinearShape& shape) override { return gpu::packed_bytes(shape); }

  void together(const std::function<void()>& work) override { recorder_->together(work); }
  std::shared_ptr<void> hold_launches() override { return recorder_->hold_launches(); }

  void run(const kernel::PackWeights& args) override { pack_weights(gpu_, args.weights); }
  void run(const kernel::Linear& args) override { linear(gpu_, args); }
  void run(const kernel::LinearBackward& args) override { linear_backward(gpu_, args); }
  void run(const kernel::Map& args) override { gpu_.octets(args.y, MapCell{args}); }
  void run(const kernel::MapBackward& args) override { gpu_.octets(args.dx, MapBackwardCell{args}); }
  void run(const kernel::Combine& args) override { gpu_.octets(args.y, CombineCell{args}); }
  void run(const kernel::Select& args) override { gpu_.cover(args.y, SelectCell{args}); }
  void run(const kernel::BatchedProduct& args) override { batched_product(gpu_, args); }
  void run(const kernel::Take& args) override { gpu_.cover(args.y, TakeCell{args}); }
  void run(const kernel::TakeBackward& args) override {
    gpu_.cells(args.dx.rows, args.shape.groups * args.shape.dim, TakeBackwardCell{args});
  }
  void run(const kernel::Rearrange& args) override {
    const auto& [x, y, volumes, planes, rows, columns] = args;
    if (volumes.extent * planes.extent == 1 && columns.x_step == 1 && columns.y_step == 1) {
      return run(kernel::Map{kernel::Function::kIdentity,
                             {x, rows.extent, columns.extent, rows.x_step},
                             {y, rows.extent, columns.extent, rows.y_step}});
    }
    gpu_.cells(volumes.extent * planes.extent * rows.extent, columns.extent, RearrangeCell{args});
  }
  void run(const kernel::Dropout& args) override { gpu_.octets(args.y, DropoutCell{args}); }

  void run(const kernel::Gather& args) override {
    if (args.y.rows > 0) gpu_.cover(args.y, GatherCell{args, args.y.width / args.table.width});
  }

  void run(const kernel::PoolVectors& args) override {
    if (args.pooling != kernel::Pooling::kPairDots) return gpu_.cover(args.y, PoolCell{args});
    const size_t count = args.x.width / args.dim;
    gpu_.cells(args.y.rows, count * count, PairDotCell{args, count});
  }

  void run(const kernel::PoolVectorsBackward& args) override {
    if (args.pooling != kernel::Pooling::kPairDots) return gpu_.cover(args.dy, PoolBackwardCell{args});
    gpu_.cover(args.dx, PairDotBackwardCell{args, args.dx.width / args.dim});
  }

  void run(const kernel::ScaleVectors& args) override { gpu_.cover(args.y, ScaleCell{args}); }

  void run(const kernel::ScaleVectorsBackward& args) override {
    if (args.dy.rows == 0) return;
    if (args.dx.data != nullptr)
      gpu_.sums(args.dx.rows, args.dx.width, args.weight.width, ScaleInputSeries{args});
    gpu_.lane_sums(args.dy, args.lane_rows, ScaleWeightCell{args}, args.dweight);
  }

  void run(const kernel::Softmax& args) override { gpu_.launch(SoftmaxRows{args}); }

  void run(const kernel::CountAtLeast& args) override {
    gpu_.sums(args.x.rows, 1, args.x.width, CountSeries{args});
  }

  void run(const kernel::Loss& args) override {
    if (args.objective != kernel::Objective::kSoftmax) return gpu_.cover(args.scores, ScalarLossCell{args});
    if (args.positions == 1) return gpu_.launch(SoftmaxLoss{args, args.losses});
    const auto run_losses = gpu_.device.allocate<float>(args.samples * args.positions);
    const SoftmaxLoss loss{args, run_losses.data()};
    gpu_.launch(loss);
    gpu_.sums(args.samples, 1, args.positions, MeanLossSeries{loss});
  }

  void run(const kernel::EmbedTokens& args) override { gpu_.octets(args.y, EmbedCell{args}); }

  void run(const kernel::EmbedTokensBackward& args) override {
    if (args.dy.rows == 0) return;
    if (args.tokens.noise.threshold > 0) run(kernel::Dropout{args.dy, args.dy, args.tokens.noise});
    gpu_.launch(TokenGradients{args});
    if (args.dpositions.first == nullptr) return;
    gpu_.cells(args.dy.rows / args.lane_rows * args.tokens.ids.width, args.dy.width,
               PositionGradientCell{args});
  }

  void run(const kernel::Rotate& args) override { gpu_.cover(args.y, RotateCell{args}); }
  void run(const kernel::Gate& args) override { gpu_.cover(args.y, GateCell{args}); }
  void run(const kernel::GateBackward& args) override { gpu_.cover(args.dy, GateBackwardCell{args}); }

  void run(const kernel::LayerNorm& args) override { gpu_.launch(Normalise{args}); }

  void run(const kernel::LayerNormBackward& args) override {
    if (args.dy.rows == 0) return;
    const size_t width = args.x.width;
    const size_t count = count_bands(args.x.rows, args.lane_rows);
    const auto sums = gpu_.device.allocate<float>(count * 2 * width);
    const auto dropped = gpu_.device.allocate<std::uint8_t>(
        args.noise.threshold > 0 ? args.x.rows * ceil_div(width, kOctet) : 0);
    const Matrix bands = packed_matrix(sums.data(), count, 2 * width);
    gpu_.launch(NormaliseBackward{args, bands, dropped.data()});
    gpu_.sum_bands(bands.columns(0, width), args.lane_rows, args.dweight);
    gpu_.sum_bands(bands.columns(width, width), args.lane_rows, args.dbias);
  }

  void run(const kernel::Attention& args) override { attend<Attend>(args); }

  void run(const kernel::AttentionBackward& args) override {
    const auto memory = gpu_.device.allocate<float>(args.y.rows * args.shape.heads);
    const Matrix dots = packed_matrix(memory.data(), args.y.rows, args.shape.heads);
    gpu_.cover(dots, HeadDotCell{args, dots});
    attend<AttendBackward>(args, dots);
  }

  void run(const kernel::SegmentReduce& args) override {
    using enum kernel::Element;
    if (args.segments.lanes != nullptr) {
      gpu_.cells(args.y.rows, args.y.width, ShortSegmentCell{args});
      return gpu_.launch(LongSegments{args});
    }
    const size_t run_length = args.run_length();
    const size_t count = args.segments.count > 0 && args.segments.entries > run_length
                             ? 2 * ceil_div(args.segments.entries, run_length)
                             : 0;
    const auto segments = gpu_.device.allocate<std::uint32_t>(count);
    const auto totals = gpu_.device.allocate<float>(count * args.y.width);
    const RunSlots slots{run_length, count, segments.data(), totals.data()};
    gpu_.cells(count, 1, FindRunsCell{args.segments, slots});
    if (args.x.element == kFloat32) reduce_runs<kFloat32>(args, slots);
    if (args.x.element == kFloat16) reduce_runs<kFloat16>(args, slots);
    if (args.x.element == kBFloat16) reduce_runs<kBFloat16>(args, slots);
    gpu_.launch(JoinRuns{args, slots});
  }

  void run(const kernel::SegmentReduceBackward& args) override {
    if (args.segments.count == 0) return;
    Array<float> ties;
    if (args.reduction == kernel::Reduction::kMax) {
      ties = gpu_.device.allocate<float>(args.segments.count * args.x.width);
      run(args.ties_into(ties.data()));
    }
    gpu_.cells(ceil_div(args.segments.entries, SpreadCell::kEntries), args.dx.width,
               SpreadCell{args, ties.data()});
  }

  void run(const kernel::Measure& args) override {
    gpu_.cells(1, 1, ClearMeasuresCell{args.result});
    gpu_.launch(MeasureRows{args});
  }
  void run(const kernel::ReadRows& args) override { gpu_.cover(args.y, ReadCell{args}); }
  void run(const kernel::WriteRows& args) override { gpu_.cover(args.x, WriteCell{args}); }

  void run(const kernel::Update& args) override {
    if (kernel::is_rowwise(args.step.rule)) gpu_.cells(args.gradients.rows, 1, AccumulateRowCell{args});
    gpu_.octets(args.gradients, UpdateCell{args});
  }

  // An estimate of how many the host groups in the time of the launches and the wait for their result.
  size_t sorts_ids_from() const override { return 8192; }

  // Lists of much the same length are padded to one, since a graph's sort cannot change its length.
  void sort_ids(const kernel::SortIds& args) override {
    const size_t count = round_up(args.count, std::max<size_t>(std::bit_floor(args.count) / 4, 1024));
    const auto keys = gpu_.device.allocate<std::uint64_t>(2 * count);
    const auto numbers = gpu_.device.allocate<std::uint32_t>(3 * count);
    KeySort sort{count, keys.data(), numbers.data(), &keys[count], &numbers[count], &numbers[2 * count]};
    sort.scratch_bytes = gpu_.queue.scratch_bytes(sort);
    const Bytes scratch = gpu_.device.allocate_bytes(sort.scratch_bytes);
    sort.scratch = scratch.data();
    gpu_.cells(count, 1, KeyCell{args, keys.data(), numbers.data()});
    gpu_.queue.sort(sort);
    gpu_.cells(args.count, 1, SegmentCell{args, sort.sorted_positions, sort.distinct_so_far});
  }

  void index_ids(const kernel::IndexTask& task) override {
    std::visit([this](const auto& args) { index_by(args); }, task.args);
  }

  void sum_lanes(const kernel::SumLanes& args) override {
    for (Matrix lanes = args.lanes; lanes.rows > 1;) {
      const size_t count = std::min<size_t>(lanes.rows, SumLanesCell::kMostLanes);
      const Matrix sums{lanes.data, lanes.rows / count, lanes.width, count * lanes.stride};
      gpu_.octets(sums, SumLanesCell{lanes, count});
      lanes = sums;
    }
  }

 private:
  void index_by(const kernel::FindRows& args) { gpu_.cells(args.ids.room, 1, FindCell{args}); }
  void index_by(const kernel::ChainEntries& args) { gpu_.cells(args.count, 1, ChainCell{args}); }
  void index_by(const kernel::SightIds& args) { gpu_.cells(args.ids.room, 1, SightCell{args}); }
  void index_by(const kernel::EvictIds& args) { gpu_.cells(kernel::kSlots, 1, EvictCell{args}); }
  void index_by(const kernel::UnchainEvicted& args) { gpu_.cells(kernel::kSlots, 1, UnchainCell{args}); }
  void index_by(const kernel::AdmitIds& args) {
    gpu_.cells(args.index.recency != nullptr ? kernel::kSlots : args.ids.room, 1, AdmitCell{args});
  }
  void index_by(const kernel::PlaceRows& args) { gpu_.cells(args.ids.room, kTeamSize, PlaceCell{args}); }

  template <kernel::Element kElement>
  void reduce_runs(const kernel::SegmentReduce& args, const RunSlots& slots) {
    using Cell = SumRunCell<kElement>;
    if (!Cell::takes(args)) return gpu_.launch(ReduceRuns<kElement>{args, slots});
    gpu_.cells(slots.count + args.y.rows, args.x.width / Cell::kColumns, Cell{args, slots});
  }

  template <template <Precision> class Kernel, class Args, class... More>
  void attend(const Args& args, const More&... more) {
    // Worked out on the host: a GPU's exact root and quotient take dozens of instructions at each use.
    const float scale = args.shape.scale();
    if (args.shape.precision == Precision::kFp32) gpu_.launch(Kernel<Precision::kFp32>{args, scale, more...});
    if (args.shape.precision == Precision::kTf32) gpu_.launch(Kernel<Precision::kTf32>{args, scale, more...});
    if (args.shape.precision == Precision::kBf16) gpu_.launch(Kernel<Precision::kBf16>{args, scale, more...});
  }

  std::shared_ptr<Recorder> recorder_;
  Launcher gpu_;
};

}  // namespace

std::shared_ptr<Kernels> queue_kernels(const std::shared_ptr<Device>& device, std::unique_ptr<Queue> queue) {
  return std::make_shared<QueueKernels>(device, std::move(queue));
}

}  // namespace lockstep::gpu
