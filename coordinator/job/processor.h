#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/version.h"
#include "job/job.h"

// A job keeps one class of arithmetic, which workers measure in their self-test. In fp32 all have the same.
// Checkpoints, the journal and the queue record it after a label that is there for people:
// "cpu/avx2, fp32 class 0123456789abcdef of arithmetic 2".
namespace lockstep {

struct Processor {
  std::string label;
  std::vector<std::string> classes = {};  // In the order of Precision. A simulated worker has none.

  // "cpu" or "cuda".
  std::string device() const { return label.substr(0, label.find('/')); }

  // What workers that compute in this precision must have in common.
  std::string class_of(Precision precision) const {
    const auto index = static_cast<std::size_t>(precision);
    return name_of(precision) + " class " + (index < classes.size() ? classes[index] : "unknown") +
           of_this_arithmetic();
  }

  std::string record(Precision precision) const { return label + ", " + class_of(precision); }

  // A job that has not run has recorded nothing, and no worker has a class of another arithmetic.
  static bool binds(const std::string& recorded) { return recorded.ends_with(of_this_arithmetic()); }

  bool matches(const std::string& recorded) const {
    const auto has_class = [&](Precision precision) {
      return recorded.ends_with(", " + class_of(precision));
    };
    return !binds(recorded) ||
           std::ranges::any_of(std::array{Precision::kFp32, Precision::kTf32, Precision::kBf16}, has_class);
  }

 private:
  static std::string of_this_arithmetic() { return " of arithmetic " + std::to_string(kArithmeticVersion); }
};

}  // namespace lockstep
