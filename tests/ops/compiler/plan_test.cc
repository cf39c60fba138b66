#include "ops/compiler/plan.h"

#include <gtest/gtest.h>

#include "ops/compiler/gradients.h"
#include "ops/graph/rewrite.h"
#include "ops/primitives/primitives.h"

namespace lockstep::ir {
namespace {

Value shard(Graph& graph, const Shape& shape, size_t buffer = 0) {
  return input(graph, {shape, ElementType::kFloat32, Level::kLane}, buffer);
}

TEST(Plan, ARecomputationWaitsForItsGradient) {
  Graph graph;
  const Value x = shard(graph, {4});
  const Value inner = map(Function::kTanh, x);
  graph.blocks.push_back({1, 2});
  graph.set_results(differentiate(graph, {map(Function::kRelu, inner)}, {x}, {x}));
  // tanh, relu and its gradient; then tanh again, which reads only x, and its gradient.
  const Stage stage = make_plan(pruned(graph), {.side_by_side = true}).lanes;
  EXPECT_EQ(stage.steps.size(), 5);
  EXPECT_EQ(stage.waves(), 5);
}

TEST(Plan, ViewsAndJoinsShareMemory) {
  Graph graph;
  const Value x = shard(graph, {2, 32});
  const Value whole = concat({map(Function::kExp, x), map(Function::kLog, x)}, 0);
  graph.set_results({flatten(slice(whole, 0, 1, 3))});
  const Plan plan = make_plan(graph, {});
  EXPECT_EQ(plan.lanes.floats, 128);
  EXPECT_EQ(plan.results[0].slot.offset, 32);
}

TEST(Plan, WhatIsSharedRunsInAStageOfItsOwn) {
  Graph graph;
  const Value gain = map(Function::kExp, input(graph, {{8}}, 1));
  graph.set_results({shard(graph, {8}) * gain});
  const Plan plan = make_plan(graph, {});
  EXPECT_EQ(plan.shared.steps.size(), 1);
  ASSERT_EQ(plan.lanes.steps.size(), 1);
  EXPECT_EQ(plan.lanes.operands[1].stride, 0);
}

}  // namespace
}  // namespace lockstep::ir
