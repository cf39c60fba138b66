#pragma once

#include <optional>
#include <vector>

#include "ops/graph/op.h"

namespace lockstep::ir {

// The memory that a pass through a graph works in: two workspaces, and then the caller's buffers.
inline constexpr size_t kSharedWorkspace = 0;
inline constexpr size_t kLaneWorkspace = 1;
inline constexpr size_t kFirstCallerBuffer = 2;

// Where a value lies, for a launch of any number of lanes.
struct Slot {
  size_t buffer = kAbsent;
  size_t offset = 0;
  size_t lane_offset = 0;  // More floats of offset, for each lane of the launch.
  size_t width = 0;
  size_t stride = 0;
  Level level = Level::kShared;
};

// One node that has to run.
struct Step {
  const Op* op = nullptr;
  size_t node = 0;
  size_t first_operand = 0;  // Its inputs come first, and then its outputs.
  size_t inputs = 0;
  size_t outputs = 0;
  Operands narrow;
  Level level = Level::kShared;  // The highest of its operands'.
};

// Steps in waves. Those of one wave may run side by side.
struct Stage {
  std::vector<Step> steps;
  std::vector<Slot> operands;
  std::vector<size_t> wave_starts{0};  // And then the end of the last.
  size_t floats = 0;                   // Of its workspace; for one lane, if it is the lanes' stage.

  size_t waves() const { return wave_starts.size() - 1; }
  size_t operands_before(size_t wave) const {
    return wave < waves() ? steps[wave_starts[wave]].first_operand : operands.size();
  }
};

// A place in one of the caller's buffers that a result must be written to.
struct Binding {
  size_t buffer = 0;
  size_t offset = 0;
  size_t stride = 0;
};

struct PlanOptions {
  size_t lane_rows = 1;
  size_t longest = 1;  // The most positions of a sequence.
  // Whether nodes at one depth make a wave. If not they keep their order, which needs less memory.
  bool side_by_side = false;
  // Whether the rows of every matrix lie end to end. If not they start on cache lines where their ops allow.
  bool packed = false;
  // Whether the lanes' stage computes the shared values too, and keeps each only for as long as it is read.
  bool one_stage = false;
  // By result. A result without one stays in the workspace.
  std::vector<std::optional<Binding>> bindings;
};

// The order of a graph's nodes, and the place of each value. Values whose lives do not overlap share memory.
struct Plan {
  struct Result {
    Slot slot;
    size_t waves = 0;  // After so many of the lanes' waves, no step touches it again.
  };

  Graph graph;
  size_t lane_rows = 1;
  size_t longest = 1;
  Stage shared;  // What depends on no lane, and so runs once for many launches.
  Stage lanes;
  std::vector<Result> results;

  // The most that a lane can have, at the level of samples or above.
  size_t most_rows(Level level) const { return is_ragged(level) ? lane_rows * longest : lane_rows; }
};

// Every op must have a kernel.
Plan make_plan(const Graph& graph, const PlanOptions& options);

}  // namespace lockstep::ir
