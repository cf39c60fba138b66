#include "tests/ops/kernels/suite.h"

#include <fmt/format.h>

#include <map>

#include "ops/kernels/cpu/simd_targets.h"
// It must come after our choice of targets.
#include <hwy/targets.h>

#include "devices/thread_pool.h"
#include "tests/ops/kernels/cuda_on_host.h"

namespace lockstep::testing {
namespace {

std::vector<Buffer> outcome(Kernels& kernels, const Batch& batch, Layout layout, const Scenario& scenario,
                            std::size_t threads = 1) {
  Trial trial(kernels, batch, layout);
  ThreadPool(threads).run([&] { scenario(trial); });
  return trial.download();
}

// The first lane, the last lane, and all but the first.
std::vector<Batch> parts_of(const Batch& batch) {
  if (batch.lanes < 2) return {};
  return {{1, batch.lane_rows, batch.samples, 0},
          {1, batch.lane_rows, batch.samples, batch.lanes - 1},
          {batch.lanes - 1, batch.lane_rows, batch.samples, 1}};
}

// The instruction sets that both the build and this processor have, by the name of their back end.
const std::map<std::string, std::int64_t>& cpu_targets() {
  static const auto targets = [] {
    std::map<std::string, std::int64_t> found;
    for (std::int64_t rest = hwy::SupportedTargets() & HWY_TARGETS; rest != 0; rest &= rest - 1)
      found[std::string("cpu_") + hwy::TargetName(rest & -rest)] = rest & -rest;
    return found;
  }();
  return targets;
}

}  // namespace

std::vector<std::string> back_ends() {
  std::vector<std::string> names{"cuda_on_host", "cuda"};
  for (const auto& [name, target] : cpu_targets()) names.push_back(name);
  return names;
}

void KernelTest::TearDown() { hwy::SetSupportedTargetsForTest(0); }

void KernelTest::SetUp() {
  if (const auto cpu = cpu_targets().find(GetParam()); cpu != cpu_targets().end()) {
    hwy::SetSupportedTargetsForTest(cpu->second);
    kernels_ = cpu_kernels();
  } else if (GetParam() == "reference") {
    kernels_ = reference_kernels();
  } else if (GetParam() == "cuda_on_host") {
    kernels_ = cuda_kernels_on_host(following_device());
  } else if (cuda_device_count() > 0) {
    kernels_ = cuda_kernels(open_cuda(0));
  } else {
    GTEST_SKIP() << "no GPU, or a build without CUDA";
  }
}

void KernelTest::check(const Batch& batch, Layout layout, Tolerance tolerance,
                       const Scenario& scenario) const {
  SCOPED_TRACE(fmt::format("{} lanes of {} rows, {}", batch.lanes, batch.lane_rows,
                           layout == Layout::kPacked ? "packed" : "strided"));
  const std::shared_ptr<Kernels> reference = reference_kernels();
  const std::vector<Buffer> whole = outcome(*kernels_, batch, layout, scenario);
  ASSERT_EQ(difference(whole, outcome(*reference, batch, layout, scenario), tolerance), "");
  for (const std::size_t threads : {2, 3}) {
    ASSERT_EQ(difference(outcome(*kernels_, batch, layout, scenario, threads), whole, kExact), "")
        << "on " << threads << " threads";
  }
  for (const Batch& part : parts_of(batch)) {
    SCOPED_TRACE(fmt::format("only {} from lane {}", part.lanes, part.first_lane));
    const std::vector<Buffer> alone = outcome(*kernels_, part, layout, scenario);
    ASSERT_EQ(lane_difference(alone, whole), "");
    if (part.lanes > 1) continue;
    ASSERT_EQ(difference(alone, outcome(*reference, part, layout, scenario), tolerance), "");
  }
}

void KernelTest::check(const Batch& batch, Tolerance tolerance, const Scenario& scenario) const {
  for (const Layout layout : {Layout::kPacked, Layout::kStrided}) {
    if (!HasFailure()) check(batch, layout, tolerance, scenario);
  }
}

void KernelTest::check(const Scenario& scenario) const {
  for (const Batch& batch : kBatches) check(batch, scenario);
}

}  // namespace lockstep::testing
