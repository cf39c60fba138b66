#pragma once

#include "ops/graph/graph.h"
#include "ops/kernels/layer_kernels.h"
#include "ops/kernels/segment_kernels.h"
#include "ops/kernels/sequence_kernels.h"

// The functions that add fused ops to a graph. These have kernels of their own, forward and backward, and
// give a value for each sample. Where they take a weight, it must be one of the model's parameters itself.
namespace lockstep::ir {

// feed.cc

Value dense_features(Graph& graph, const Shape& shape);
// A sample's labels, as one row. Padding has zeros.
Value labels(Graph& graph, size_t count);
// What each sample's loss counts for. Padding has 0.
Value sample_weight(Graph& graph);
// 1 for each sample, and 0 for padding.
Value is_sample(Graph& graph);
// The gradient with respect to each sample's loss, from which the backward pass starts.
Value loss_gradient(Graph& graph);
bool is_loss_gradient(Value x);

// lookup.cc. A table is an input with no elements, since its rows and their gradients are in the feed.

Value table_input(Graph& graph);

struct LookupShape {
  size_t table = 0;
  size_t vectors = 1;
  size_t dim = 0;
  size_t list = 0;  // Of the table's ids.
  Level level = Level::kSample;
};

enum class Ids : std::uint8_t {
  kOnePerColumn,
  kBagPerColumn,
  kEntries,  // One bag for each sample, as in libsvm.
};

Value lookup(Value table, LookupShape shape, Ids ids, kernel::Reduction reduction);

// tokens.cc. The dense features are `count` ids. `positions` may be absent, or have more rows than are read.

Value embed_tokens(Value table, Value positions, size_t count);

// linear.cc. x is `vectors` vectors, each as wide as a row of the weight. `bias` may be absent.

Value linear(Value x, size_t vectors, Value weight, Value bias, const Shape& result);

// scale_vectors.cc

// Row i of the weight, times element i of x.
Value scale_vectors(Value x, Value weight);
Value add_bias(Value x, Value bias);

// pool.cc. x is vectors of `dim` elements.

Value pool(kernel::Pooling pooling, Value x, size_t dim);

// dropout.cc

kernel::Noise noise_of(double rate, std::uint64_t stream);
Value dropout(Value x, const kernel::Noise& noise);

// layer_norm.cc. `bias` may be absent.

Value layer_norm(Value x, Value weight, Value bias, kernel::NormRule rule = {});

// batch_norm.cc. Each element of x, less its mean and over its deviation. In training those are the lane's,
// and otherwise the two running averages.
Value batch_norm(Value x, Value running_mean, Value running_variance);

// catalogue.cc. log(sum(exp(query . row + correction))) over the rows of the lane's candidates. The rows'
// gradient is worked out at once, so `gradient` must be that of the result.
Value log_sum_over_candidates(Value query, Value table, LookupShape candidates, Value gradient);

// attention.cc. A vector of x is the queries of all heads, then their keys, then their values. A ragged x has
// one vector, and attends over its sequence. The noise drops shares.
Value attention(Value x, size_t heads, bool causal, const kernel::Noise& noise = {});

// The heads of a vector that holds queries, then keys, then values.
struct HeadCounts {
  size_t queries = 1;
  size_t keys = 1;  // A divisor of the queries. There are as many values.
  size_t dim = 1;

  size_t width() const { return (queries + 2 * keys) * dim; }
};

// cached_attention.cc. Causal attention for a sample that continues a text of up to `longest` positions. It
// keeps 2 x longest x heads.keys x heads.dim floats from `offset` on in the feed's cache.
Value cached_attention(Value x, HeadCounts heads, size_t longest, size_t offset);

// rotary.cc

// Pair i of a head turns by base^(-2i / dim) for each position. Llama 3 slows those pairs down by `factor`
// that do not come full circle within its first context.
struct Rotary {
  double base = 10'000;
  double factor = 1;
  size_t first_context = 0;

  auto operator<=>(const Rotary&) const = default;
};

// A shared value, as kernel::Rotate takes it.
Value rotary_angles(Graph& graph, const Rotary& rotary, size_t positions, size_t head_dim);
// Turns the queries and keys of each vector, unless `angles` is absent, and gives `keys` heads of keys and of
// values.
Value rotate(Value x, Value angles, HeadCounts heads, size_t keys);

// gate.cc. Each vector is a and then b, and becomes silu(a) * b.
Value gate(Value x);

// loss.cc. Each sample's loss against its `positions` labels, times its weight.

// `task` is its number among several, each of which has its own labels and weights.
Value task_loss(kernel::Objective objective, Value scores, size_t positions, std::optional<size_t> task = {});
// The same loss, from an op that writes nothing for padding. So it can be bound to an array of the samples
// alone.
Value without_padding(Value loss);

// cross_entropy.cc. For each vector of scores, the softmax loss of its label times its weight. Labels must be
// in range. The gradient is worked out at once, so the result can only be added to a sample's loss.

Value cross_entropy(Value scores, Value labels, Value weights);

// [dim] for one vector, and [vectors, dim] for more.
inline Shape vectors_of(size_t vectors, size_t dim) {
  return vectors == 1 ? Shape{dim} : Shape{vectors, dim};
}

}  // namespace lockstep::ir
