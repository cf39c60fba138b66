// A softmax over the rows of a table, which holds the scores of only a tile of its queries at a time.
#include "base/units.h"
#include "devices/thread_pool.h"
#include "ops/fused/ops.h"

namespace lockstep::ir {
namespace {

// Both sizes are part of the order of the sums. A block of rows and its scores stay in the cache.
constexpr size_t kBlockItems = 512;
constexpr size_t kMostTileQueries = 192;

// Each block of candidates gets a softmax of its own, and the blocks are then weighed by a softmax over their
// log-sums. So no score is computed twice, and three products do for the forward and the backward pass.
class QueryTile {
 public:
  QueryTile(Kernels& kernels, const TableFeed& table, const CandidateFeed& candidates, size_t queries)
      : kernels_(kernels),
        table_(table),
        candidates_(candidates),
        queries_(queries),
        dim_(table.rows.width),
        blocks_(ceil_div(candidates.count, kBlockItems)),
        shares_(room_for(blocks_ * kShareStride)),
        by_block_(room_for(blocks_ * dim_)),
        block_weights_(room_for(blocks_)) {}

  // `expected` receives the mean of the rows, by their shares.
  void forward(ConstMatrix queries, Matrix log_sums, Matrix expected) const {
    const Matrix weights = packed_matrix(block_weights_.data(), queries_, blocks_);
    for_each_block([&](size_t block, Matrix items) {
      const size_t first = block * kBlockItems;
      const Matrix shares = shares_of(block);
      kernels_.run(kernel::Gather{table_.rows, table_.index + candidates_.first + first, items.rows, items});
      multiply({queries}, {items, 0, true}, shares);
      kernels_.run(kernel::Softmax{
          shares, candidates_.corrections == nullptr ? nullptr : candidates_.corrections + first,
          weights.columns(block, 1)});
      multiply({shares}, {items}, vectors_of_block(block));
    });
    kernels_.run(kernel::Softmax{weights, nullptr, log_sums});
    kernels_.run(kernel::BatchedProduct{queries_,
                                        {{weights.data, 1, blocks_, blocks_}, blocks_},
                                        {{by_block_.data(), blocks_, dim_, dim_}, blocks_ * dim_},
                                        {expected.row_range(0, 1), expected.stride}});
  }

  // Takes each query times the gradient of its log-sum.
  void backward(ConstMatrix scaled_queries, bool adds) const {
    kernels_.run(kernel::BatchedProduct{queries_,
                                        {{block_weights_.data(), blocks_, 1, 1}, blocks_},
                                        {scaled_queries.row_range(0, 1), scaled_queries.stride},
                                        {{by_block_.data(), blocks_, dim_, dim_}, blocks_ * dim_}});
    for_each_block([&](size_t block, Matrix spare) {
      const Matrix gradients = packed_matrix(
          table_.gradients + (candidates_.first + block * kBlockItems) * dim_, spare.rows, dim_);
      multiply({shares_of(block), 0, true}, {vectors_of_block(block)}, adds ? spare : gradients);
      if (adds) kernels_.run(kernel::Combine{Operator::kAdd, gradients, spare, gradients});
    });
  }

 private:
  using Side = kernel::MatrixBatch<const float>;

  static constexpr size_t kShareStride = kBlockItems + 16;

  // Few sizes, so that the device can use the memory again.
  Array<float> room_for(size_t floats_per_query) const {
    return kernels_.device().allocate<float>(round_up(queries_, 64) * floats_per_query);
  }

  size_t items_in(size_t block) const {
    return std::min(kBlockItems, candidates_.count - block * kBlockItems);
  }

  Matrix shares_of(size_t block) const {
    return {shares_.data() + block * queries_ * kShareStride, queries_, items_in(block), kShareStride};
  }

  Matrix vectors_of_block(size_t block) const {
    return {by_block_.data() + block * dim_, queries_, dim_, blocks_ * dim_};
  }

  void multiply(const Side& a, const Side& b, Matrix y) const {
    kernels_.run(kernel::BatchedProduct{1, a, b, {y}});
  }

  // Calls work(block, room), with room for a row for each of the block's items.
  template <class Work>
  void for_each_block(const Work& work) const {
    constexpr size_t kBlocksPerTask = 8;
    const auto take = [&](size_t begin, size_t end) {
      const Array<float> room = kernels_.device().allocate<float>(kBlockItems * dim_);
      for (size_t block = begin; block < end; ++block)
        work(block, packed_matrix(room.data(), items_in(block), dim_));
    };
    kernels_.has_one_stream() ? take(0, blocks_) : parallel_blocks(blocks_, kBlocksPerTask, take);
  }

  Kernels& kernels_;
  const TableFeed& table_;
  const CandidateFeed& candidates_;
  size_t queries_;
  size_t dim_;
  size_t blocks_;
  Array<float> shares_;         // [blocks, queries, items]
  Array<float> by_block_;       // [queries, blocks, dim]
  Array<float> block_weights_;  // [queries, blocks]
};

class CandidateLogSum final : public Op {
 public:
  enum In : std::uint8_t { kQuery, kTable, kScaledQuery };
  enum Out : std::uint8_t { kLogSum, kExpected, kTableGradient };

  explicit CandidateLogSum(LookupShape shape) : shape_(shape) {}

  Values gradients(const Derivation& node) const override {
    return {node.dy[kLogSum] * node.y[kExpected], node.y[kTableGradient]};
  }

  void run(const Launch& launch) const override {
    const TableFeed table = table_of(launch, shape_);
    const CandidateFeed& candidates = launch.range.lane->candidates;
    const size_t queries = launch.range.samples;
    for (const Out output : {kLogSum, kExpected})
      clear(launch.kernels, launch.y[output].row_range(queries, launch.y[output].rows));
    for (size_t begin = 0, tiles = ceil_div(queries, kMostTileQueries); tiles > 0; --tiles) {
      const size_t end = begin + ceil_div(queries - begin, tiles);
      const QueryTile tile(launch.kernels, table, candidates, end - begin);
      tile.forward(launch.x[kQuery].row_range(begin, end), launch.y[kLogSum].row_range(begin, end),
                   launch.y[kExpected].row_range(begin, end));
      tile.backward(launch.x[kScaledQuery].row_range(begin, end), begin > 0);
      begin = end;
    }
  }

 private:
  LookupShape shape_;
};

}  // namespace

Value log_sum_over_candidates(Value query, Value table, LookupShape candidates, Value gradient) {
  return query.graph().add(std::make_shared<CandidateLogSum>(candidates),
                           {query, table, stop_gradient(query * gradient)},
                           {result_type({query}, {}), query.type(), gradient_type(table)})[0];
}

}  // namespace lockstep::ir
