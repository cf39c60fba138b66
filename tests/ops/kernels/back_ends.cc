#include "tests/ops/kernels/suite.h"

namespace lockstep::testing {

INSTANTIATE_TEST_SUITE_P(, KernelTest, ::testing::ValuesIn(back_ends()),
                         [](const auto& back_end) { return back_end.param; });

}  // namespace lockstep::testing
