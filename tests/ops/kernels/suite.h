#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "tests/ops/kernels/trial.h"

namespace lockstep::testing {

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kDenormal = 3e-42F;

// Of many sizes, so that another order of addition rounds differently.
inline float scattered(std::uint64_t random) {
  return std::ldexp(ordinary(random), static_cast<int>(random >> 60U) - 8);
}

inline std::vector<Values> awkward_values() {
  return {scattered, sprinkled({0.0F, -0.0F, -0.0F, kDenormal, -kDenormal, 1e-21F}, 1),
          sprinkled({kNan, kInfinity, -kInfinity, 3e38F}, 60)};
}

// No lanes; one place; odd lanes, of which one is short and one all padding; larger, even lanes.
inline constexpr std::array<Batch, 4> kBatches{{{0, 5, 0}, {1, 1, 1}, {4, 7, 17}, {3, 96, 288}}};

// Makes a kernel's arguments and runs it.
using Scenario = std::function<void(Trial&)>;

// All but the reference. The CPU has one for each of its instruction sets.
std::vector<std::string> back_ends();

// The parameter names a back end.
class KernelTest : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  void TearDown() override;

  // In both layouts, the back end must give the reference's bits and leave inputs and guards alone. It must
  // give the same bits on 1, 2 and 3 threads, and for some of the lanes as for all of them.
  void check(const Batch& batch, const Scenario& scenario) const { check(batch, kExact, scenario); }
  // The same, for each of kBatches.
  void check(const Scenario& scenario) const;
  // Only bf16 and tf32 may differ from the reference.
  void check(const Batch& batch, Tolerance tolerance, const Scenario& scenario) const;

  const std::shared_ptr<Kernels>& kernels() const { return kernels_; }
  bool has(Precision precision) const { return kernels_->precision_for(precision) == precision; }

 private:
  void check(const Batch& batch, Layout layout, Tolerance tolerance, const Scenario& scenario) const;

  std::shared_ptr<Kernels> kernels_;
};

}  // namespace lockstep::testing
