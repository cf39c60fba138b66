#include "worker/trainer/self_test.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <cfenv>
#include <set>

#include "base/scatter.h"
#include "ops/kernels/cpu/simd_targets.h"
// It must come after our choice of targets.
#include <hwy/targets.h>

#include "tests/ops/kernels/cuda_on_host.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using testing::error_of;
using ::testing::HasSubstr;

struct Tampering {
  // Returns whether the kernel is to run.
  std::function<bool(gpu::Launch&)> launch = [](gpu::Launch& /*kernel*/) { return true; };
  std::function<float(float sum, std::size_t lanes)> product = [](float sum, std::size_t /*lanes*/) {
    return sum;
  };
};

class TamperedQueue final : public gpu::Queue {
 public:
  explicit TamperedQueue(Tampering tampering) : tampering_(std::move(tampering)) {}

  void launch(const gpu::Launch& kernel) override {
    if (gpu::Launch changed = kernel; tampering_.launch(changed)) testing::run_on_host(changed, 0);
  }
  void sort(const gpu::KeySort& sort) override { testing::sort_on_host(sort); }
  bool takes(const gpu::Product& /*product*/) override { return true; }
  void multiply(const gpu::Product& product) override {
    const gpu::Operand<float>& d = product.d;
    for (std::size_t at = 0; at < product.lanes * d.columns * d.rows; ++at) {
      const std::size_t lane = at / d.rows / d.columns;
      const std::size_t column = at / d.rows % d.columns;
      float sum = 0;
      for (std::size_t i = 0; i < product.depth(); ++i)
        sum += product.left(lane, at % d.rows, i) * product.right(lane, i, column);
      const std::size_t index = d.index(lane, at % d.rows, column);
      product.put(
          index, testing::with_epilogue(product, index, at % d.rows, tampering_.product(sum, product.lanes)));
    }
  }

 private:
  Tampering tampering_;
};

std::string verdict_on(const Tampering& tampering) {
  return error_of(
      [&] { self_test(gpu::queue_kernels(open_cpu(), std::make_unique<TamperedQueue>(tampering))); });
}

float nudged(float value, std::uint32_t units) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) ^ units);
}

TEST(SelfTest, IsPassedOnEveryInstructionSetWithAClassThatRepeats) {
  for (std::int64_t rest = hwy::SupportedTargets() & HWY_TARGETS; rest != 0; rest &= rest - 1) {
    hwy::SetSupportedTargetsForTest(rest & -rest);
    const ArithmeticClasses classes = self_test(cpu_kernels());
    EXPECT_EQ(self_test(cpu_kernels()), classes);
    EXPECT_EQ(classes.at(Precision::kTf32), classes.at(Precision::kFp32));
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(SelfTest, GivesOneClassInFp32AndOtherBitsAnother) {
  const ArithmeticClasses gpu = self_test(testing::cuda_kernels_on_host());
  const ArithmeticClasses reference = self_test(reference_kernels());
  EXPECT_EQ(gpu.at(Precision::kFp32), reference.at(Precision::kFp32));
  EXPECT_NE(gpu.at(Precision::kBf16), reference.at(Precision::kBf16));
}

// The reference rounds the same way then, so only the known answer shows it.
TEST(SelfTest, IsFailedInAnotherRoundingMode) {
  std::fesetround(FE_UPWARD);
  const std::string verdict = error_of([] { self_test(reference_kernels()); });
  std::fesetround(FE_TONEAREST);
  EXPECT_THAT(verdict, HasSubstr("its answers in fp32 have the hash"));
}

// No input lies so near a ReLU's kink, or a rounding boundary, that a sound device could be turned away.
TEST(SelfTest, IsPassedByDevicesThatOnlyRoundOtherwise) {
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    const auto round = [seed](float sum, std::size_t /*lanes*/) {
      return sum == 0 ? sum : nudged(sum, scatter(std::bit_cast<std::uint32_t>(sum) + (seed << 32U)) % 16);
    };
    EXPECT_EQ(verdict_on({.product = round}), "no error") << seed;
  }
}

TEST(SelfTest, IsFailedByOneBitThatDependsOnTheLanes) {
  EXPECT_THAT(
      verdict_on({.product = [](float sum, std::size_t lanes) { return nudged(sum, lanes > 1 ? 1 : 0); }}),
      HasSubstr("differs from its own over 8 lanes at once"));
}

TEST(SelfTest, IsFailedByAnUpdateThatIsOffByOneBit) {
  const auto change_rate = [](gpu::Launch& launch) {
    if (auto* update = std::get_if<gpu::Octets<gpu::UpdateCell>>(&launch))
      update->cell.args.step.rate = nudged(update->cell.args.step.rate, 1);
    return true;
  };
  EXPECT_THAT(verdict_on({change_rate}),
              HasSubstr("the update of the dense weights differs from the reference's"));
}

TEST(SelfTest, IsFailedByAWrongSort) {
  const std::vector<std::uint64_t> zeros(1 << 16);
  const auto sort_zeros = [&](gpu::Launch& launch) {
    if (auto* keys = std::get_if<gpu::Cells<gpu::KeyCell>>(&launch)) keys->cell.args.ids = zeros.data();
    return true;
  };
  EXPECT_THAT(verdict_on({sort_zeros}), HasSubstr("the grouping of 8192 ids differs"));
}

TEST(SelfTest, IsFailedByAnIndexThatEvictsTooLittle) {
  const auto keep_more = [](gpu::Launch& launch) {
    if (auto* evict = std::get_if<gpu::Cells<gpu::EvictCell>>(&launch)) evict->cell.args.index.most *= 2;
    return true;
  };
  EXPECT_THAT(verdict_on({keep_more}), HasSubstr("a table that admits and evicts differs"));
}

TEST(SelfTest, IsFailedIfAnyKindOfKernelInItsStepsDoesNothing) {
  std::set<std::size_t> kinds;
  // Without the kernels for ids, which are listed last, later ones would follow wild indices.
  bool sorting = false;
  const auto note = [&](gpu::Launch& launch) {
    sorting = sorting || std::holds_alternative<gpu::Cells<gpu::KeyCell>>(launch);
    if (!sorting && launch.index() < gpu::Launch(gpu::Cells<gpu::KeyCell>()).index())
      kinds.insert(launch.index());
    return true;
  };
  ASSERT_EQ(verdict_on({note}), "no error");
  // Without this one, the host would read memory that nothing has written.
  kinds.erase(gpu::Launch(gpu::Cells<gpu::ClearMeasuresCell>()).index());
  EXPECT_GE(kinds.size(), 30);
  for (const std::size_t kind : kinds)
    EXPECT_NE(verdict_on({[kind](gpu::Launch& launch) { return launch.index() != kind; }}), "no error")
        << kind;
}

}  // namespace
}  // namespace lockstep
