#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "job/job.h"

// A job keeps one class of arithmetic, which workers measure in their self-test. Checkpoints, the journal and
// the queue record it after a label that is there for people: "cpu/avx2, fp32 class 0123456789abcdef".
namespace lockstep {

struct Processor {
  std::string label;
  std::vector<std::string> classes = {};  // In the order of Precision. A simulated worker has none.

  // What workers that compute in this precision must have in common.
  std::string class_of(Precision precision) const {
    const auto index = static_cast<std::size_t>(precision);
    return index < classes.size() ? name_of(precision) + " class " + classes[index] : label;
  }

  std::string record(Precision precision) const {
    return classes.empty() ? label : label + ", " + class_of(precision);
  }

  // A job that has not run has recorded nothing. One stored by 0.1.0 has only a label, or its first part.
  bool matches(const std::string& recorded) const {
    const auto has_class = [&](Precision precision) {
      return recorded.ends_with(", " + class_of(precision));
    };
    return std::ranges::any_of(std::array{Precision::kFp32, Precision::kTf32, Precision::kBf16}, has_class) ||
           recorded.empty() || label == recorded || label.starts_with(recorded + ", ");
  }
};

}  // namespace lockstep
