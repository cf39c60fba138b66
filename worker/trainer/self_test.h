#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ops/kernels/kernels.h"

namespace lockstep {

// By the precision that a job asks for: a hash of the device's answers, and in tf32 and bf16 of the library
// behind them. Checkpoints record their job's, so a change to what is hashed keeps them from being resumed.
using ArithmeticClasses = std::map<Precision, std::string>;

// That of every sound device. It changes with kArithmeticVersion, and only then.
inline constexpr std::string_view kFp32Class = "439378ce42447933";

// In the order of Precision, as messages have them.
std::vector<std::string> class_list(const ArithmeticClasses& classes);

// The known-answer test that a device passes before it is given lanes. It trains two small models for a few
// steps, in each precision that the device has, beside the reference kernels. A wrong answer is thrown as
// bad_input, which says what was wrong.
ArithmeticClasses self_test(const std::shared_ptr<Kernels>& kernels);

}  // namespace lockstep
