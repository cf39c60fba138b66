#include "ops/kernels/kernels.h"
#include "ops/kernels/reference/reference.h"

namespace lockstep {
namespace {

class ReferenceKernels final : public Kernels {
 public:
  Device& device() const override { return *cpu_; }
  // More than one, so that plans of several lanes are tested without a GPU.
  std::size_t lanes_per_launch() const override { return 4; }
  Precision precision_for(Precision wanted) const override { return wanted; }
  std::size_t packed_bytes(const kernel::LinearShape& /*shape*/) override { return 0; }

  void run(const kernel::PackWeights& /*args*/) override {}
  void run(const kernel::Linear& args) override { reference::run(args); }
  void run(const kernel::LinearBackward& args) override { reference::run(args); }
  void run(const kernel::Map& args) override { reference::run(args); }
  void run(const kernel::MapBackward& args) override { reference::run(args); }
  void run(const kernel::Combine& args) override { reference::run(args); }
  void run(const kernel::Select& args) override { reference::run(args); }
  void run(const kernel::BatchedProduct& args) override { reference::run(args); }
  void run(const kernel::Take& args) override { reference::run(args); }
  void run(const kernel::TakeBackward& args) override { reference::run(args); }
  void run(const kernel::Rearrange& args) override { reference::run(args); }
  void run(const kernel::Dropout& args) override { reference::run(args); }
  void run(const kernel::Gather& args) override { reference::run(args); }
  void run(const kernel::PoolVectors& args) override { reference::run(args); }
  void run(const kernel::PoolVectorsBackward& args) override { reference::run(args); }
  void run(const kernel::ScaleVectors& args) override { reference::run(args); }
  void run(const kernel::ScaleVectorsBackward& args) override { reference::run(args); }
  void run(const kernel::Softmax& args) override { reference::run(args); }
  void run(const kernel::CountAtLeast& args) override { reference::run(args); }
  void run(const kernel::Loss& args) override { reference::run(args); }
  void run(const kernel::EmbedTokens& args) override { reference::run(args); }
  void run(const kernel::EmbedTokensBackward& args) override { reference::run(args); }
  void run(const kernel::LayerNorm& args) override { reference::run(args); }
  void run(const kernel::LayerNormBackward& args) override { reference::run(args); }
  void run(const kernel::Attention& args) override { reference::run(args); }
  void run(const kernel::AttentionBackward& args) override { reference::run(args); }
  void run(const kernel::Rotate& args) override { reference::run(args); }
  void run(const kernel::Gate& args) override { reference::run(args); }
  void run(const kernel::GateBackward& args) override { reference::run(args); }
  void run(const kernel::SegmentReduce& args) override { reference::run(args); }
  void run(const kernel::SegmentReduceBackward& args) override { reference::run(args); }
  void run(const kernel::Measure& args) override { reference::run(args); }
  void run(const kernel::ReadRows& args) override { reference::run(args); }
  void run(const kernel::WriteRows& args) override { reference::run(args); }
  void run(const kernel::Update& args) override { reference::run(args); }

 private:
  std::shared_ptr<Device> cpu_ = open_cpu();
};

}  // namespace

std::shared_ptr<Kernels> reference_kernels() { return std::make_shared<ReferenceKernels>(); }

}  // namespace lockstep
