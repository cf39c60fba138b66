#pragma once

#include <map>

#include "ops/graph/graph.h"

namespace lockstep::ir {

// A recomputation lacks some of the first run's readers, so a pass could choose otherwise for it. Where the
// choice affects rounding, it must not.
class TwinChoices {
 public:
  // What was chosen for the node's twin, if that has come already, and else `wanted`.
  bool choose(const Node& node, bool wanted) {
    return node.label.twin == 0 ? wanted : chosen_.try_emplace(node.label.twin, wanted).first->second;
  }

 private:
  std::map<size_t, bool> chosen_;
};

}  // namespace lockstep::ir
