#pragma once

#include <memory>
#include <span>
#include <string>
#include <variant>

#include "ops/kernels/cuda/attention.h"
#include "ops/kernels/cuda/dense.h"
#include "ops/kernels/cuda/ids.h"
#include "ops/kernels/cuda/index.h"
#include "ops/kernels/cuda/key_sort.h"
#include "ops/kernels/cuda/measure.h"
#include "ops/kernels/cuda/norms.h"
#include "ops/kernels/cuda/product.h"
#include "ops/kernels/cuda/rows.h"
#include "ops/kernels/cuda/segments.h"
#include "ops/kernels/cuda/sequences.h"
#include "ops/kernels/cuda/tiled_product.h"
#include "ops/kernels/cuda/tree_sum.h"
#include "ops/kernels/cuda/vectors.h"

namespace lockstep {
class Device;
class Kernels;
}  // namespace lockstep

namespace lockstep::gpu {

// Every GPU kernel. Listing one here compiles it.
using Launch = std::variant<
    Attend<Precision::kFp32>, Attend<Precision::kTf32>, Attend<Precision::kBf16>,
    AttendBackward<Precision::kFp32>, AttendBackward<Precision::kTf32>, AttendBackward<Precision::kBf16>,
    TiledProduct, Normalise, NormaliseBackward, TokenGradients, SoftmaxRows, SoftmaxLoss, LongSegments,
    JoinRuns, ReduceRuns<kernel::Element::kFloat32>, ReduceRuns<kernel::Element::kFloat16>,
    ReduceRuns<kernel::Element::kBFloat16>, Octets<ActivateCell>, Octets<DropoutCell>, Octets<EmbedCell>,
    Octets<RoundCell>, Octets<MapCell>, Octets<MapBackwardCell>, Octets<CombineCell>, Octets<SumLanesCell>,
    Octets<UpdateCell>, Octets<BandCell<ActivateBackwardCell>>, Octets<BandCell<ScaleWeightCell>>,
    Sums<LaneSumSeries>, Sums<MeanLossSeries>, Sums<CountSeries>, Sums<ProductSeries>, Sums<ScaleInputSeries>,
    MeasureRows, Cells<ClearMeasuresCell>, Cells<HeadDotCell>, Cells<PositionGradientCell>,
    Cells<CopyResultCell>, Cells<ProductCell>, Cells<ScalarLossCell>, Cells<GatherCell>, Cells<FindRunsCell>,
    Cells<SpreadCell>, Cells<SumRunCell<kernel::Element::kFloat32>>,
    Cells<SumRunCell<kernel::Element::kFloat16>>, Cells<SumRunCell<kernel::Element::kBFloat16>>,
    Cells<PoolCell>, Cells<PoolBackwardCell>, Cells<PairDotCell>, Cells<PairDotBackwardCell>,
    Cells<ScaleCell>, Cells<ShortSegmentCell>, Cells<ReadCell>, Cells<WriteCell>, Cells<AccumulateRowCell>,
    Cells<RearrangeCell>, Cells<SelectCell>, Cells<TakeCell>, Cells<TakeBackwardCell>, Cells<RotateCell>,
    Cells<GateCell>, Cells<GateBackwardCell>, Cells<KeyCell>, Cells<SegmentCell>, Cells<FindCell>,
    Cells<ChainCell>, Cells<SightCell>, Cells<EvictCell>, Cells<UnchainCell>, Cells<AdmitCell>,
    Cells<PlaceCell>>;

using Task = std::variant<Launch, Product, KeySort>;

// Tasks that are issued as one, any number of times: a CUDA graph.
class Replay {
 public:
  virtual ~Replay() = default;

  // Gives a task other arguments, for later launches. Of a product or a sort, only the addresses may differ.
  virtual void change(size_t place, const Task& task) = 0;
  virtual void launch() = 0;
};

// Runs work in the order issued: a CUDA stream, or the tests' loops on the host. One thread uses it at a
// time.
class Queue {
 public:
  virtual ~Queue() = default;

  // As Kernels::library().
  virtual std::string library() const { return "no library"; }
  // The kernel has at least one tile.
  virtual void launch(const Launch& kernel) = 0;
  // For tf32 and bf16. False if the library has no repeatable algorithm for one lane's shape.
  virtual bool takes(const Product& product) = 0;
  virtual void multiply(const Product& product) = 0;
  virtual size_t scratch_bytes(const KeySort& /*sort*/) { return 0; }
  virtual void sort(const KeySort& sort) = 0;
  // Null if replays are turned off.
  virtual std::unique_ptr<Replay> prepare(std::span<const Task> /*tasks*/) { return nullptr; }

  void issue(const Task& task) {
    if (const auto* kernel = std::get_if<Launch>(&task)) return launch(*kernel);
    if (const auto* product = std::get_if<Product>(&task)) return multiply(*product);
    sort(std::get<KeySort>(task));
  }
};

std::shared_ptr<Kernels> queue_kernels(const std::shared_ptr<Device>& device, std::unique_ptr<Queue> queue);

}  // namespace lockstep::gpu
