// For builds that lack the libraries of a whole job; see bare_build.py.

#include "tests/ops/kernels/suite.h"
#include "worker/trainer/self_test.h"

namespace lockstep::testing {
namespace {

// The other tests hold a back end to this build's reference, and this holds both to every other build's.
TEST_P(KernelTest, GivesTheKnownAnswers) { EXPECT_EQ(self_test(kernels()).at(Precision::kFp32), kFp32Class); }

}  // namespace
}  // namespace lockstep::testing
