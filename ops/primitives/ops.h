#pragma once

#include "ops/graph/op.h"
#include "ops/primitives/primitives.h"

// The primitives that passes and plans look for.
namespace lockstep::ir {

struct Input final : Op {
  size_t buffer = 0;
  size_t offset = 0;

  void run(const Launch& /*launch*/) const override {}
};

// The values of the graph's Input nodes, in order.
std::vector<ValueId> inputs_of(const Graph& graph);

struct Map final : Op {
  Function function = Function::kIdentity;
  bool has_padding = false;

  Values gradients(const Derivation& node) const override;
  void run(const Launch& launch) const override;
  Traits traits() const override;
};

struct Combine final : Op {
  Operator op = Operator::kAdd;
  float constant = 0;  // The right side, if it has one input.
  bool has_padding = false;

  Values gradients(const Derivation& node) const override;
  void run(const Launch& launch) const override;
  Traits traits() const override;
};

}  // namespace lockstep::ir
