#pragma once

#include <functional>

#include "ops/graph/graph.h"
#include "ops/kernels/layer_kernels.h"

// Each pass gives a graph with the same results.
namespace lockstep::ir {

// decompose.cc

// Replaces the ops that have no kernel by their definitions.
Graph lower(const Graph& graph);
// Replaces every op that has a definition. Tests hold the fused kernels to this.
Graph decompose_all(const Graph& graph);

// fusion.cc. None of these changes the order of a sum.

// Lets a kernel go on to the activation and the dropout that follow it. It comes before differentiate().
Graph fuse_epilogues(const Graph& graph);
// Lets a backward kernel add to the gradient that other readers have left. With `residuals`, which is for
// Kernels that add_residuals(), a layer's kernel also does the sum that follows it, and spares its gradient.
Graph fuse_sums(const Graph& graph, bool residuals);
// Lets a cross-entropy over many classes work out its scores itself, a tile at a time. It comes between
// pack_weights() and differentiate(), and leaves their linear layer for pruned() to drop.
Graph fuse_heads(const Graph& graph, bool training);

// recompute.cc

// Cuts the nodes before the one that gives `scores` into blocks, which differentiate() will compute again.
Graph with_recomputation(Graph graph, ValueId scores);

// stream_weights.cc

// Moves each weight to the caller's buffer that `buffer_of` gives for its offset. What is computed from
// weights alone is computed anew for each reader, so that none of it is kept while other layers run.
Graph with_streamed_weights(const Graph& graph, const std::function<size_t(size_t offset)>& buffer_of);

// pack_weights.cc

struct PackingTarget {
  size_t lane_rows = 1;
  bool training = false;
  Precision precision = Precision::kFp32;
  std::function<size_t(const kernel::LinearShape&)> packed_bytes;
  bool streams = false;
};

// Fixes how each linear layer multiplies, and packs its weight for that. It comes before differentiate(),
// which must then be asked for all of the graph's inputs.
Graph pack_weights(const Graph& graph, const PackingTarget& target);

// bf16_storage.cc

// Keeps in bf16 what passes between products, attention and norms. Residual sums stay in floats.
Graph store_in_bf16(const Graph& wide);

}  // namespace lockstep::ir
