// Attention for a few new positions of a text, over the keys and values that the earlier ones have left.
#include <cmath>

#include "devices/thread_pool.h"
#include "ops/fused/ops.h"

namespace lockstep::ir {
namespace {

// A position's result has the same bits however many run with it: a later key's share is zero, and adds
// nothing.
class CachedAttention final : public Op {
 public:
  enum Out : std::uint8_t { kY, kShares };

  CachedAttention(size_t positions, HeadCounts heads, size_t longest, size_t offset)
      : positions_(positions), heads_(heads), longest_(longest), offset_(offset) {}

  void run(const Launch& launch) const override {
    require(launch.y[kY].rows == 1 && launch.range.feed->first_position + positions_ <= longest_,
            "one text is continued, within its cache");
    parallel_for(heads_.keys, [&](size_t key_head) { attend(launch, key_head); });
  }

  Traits traits() const override { return {.differentiable = false}; }

 private:
  // For the queries that share one head of keys.
  void attend(const Launch& launch, size_t key_head) const {
    Kernels& kernels = launch.kernels;
    const Feed& feed = *launch.range.feed;
    const size_t dim = heads_.dim;
    const size_t end = feed.first_position + positions_;
    const size_t group = heads_.queries / heads_.keys;
    const Matrix qkv = by_vector(launch.x[0], positions_);
    const auto remembered = [&](size_t head) {
      const Matrix all = packed_matrix(feed.cache + offset_ + head * longest_ * dim, end, dim);
      copy_rows(kernels, qkv.columns((heads_.queries + head) * dim, dim),
                all.row_range(feed.first_position, end));
      return all;
    };
    const Matrix keys = remembered(key_head);
    const Matrix values = remembered(heads_.keys + key_head);

    // A row for each query of each position. Its log-sum goes in a spare column.
    const size_t stride = longest_ + 1;
    const Matrix shares{launch.y[kShares].data + key_head * group * positions_ * stride, group * positions_,
                        end, stride};
    const Matrix of_head{shares.data, positions_, end, group * stride};
    const size_t first_column = key_head * group * dim;
    kernels.run(kernel::BatchedProduct{
        group, {qkv.columns(first_column, dim), dim}, {keys, 0, true}, {of_head, stride}});
    kernels.run(
        kernel::Combine{Operator::kMultiply, shares, {}, shares, 1 / std::sqrt(static_cast<float>(dim))});
    for (size_t position = 0, seen = feed.first_position + 1; position < positions_; ++position, ++seen) {
      const Matrix own = shares.row_range(position * group, (position + 1) * group);
      kernels.run(kernel::Softmax{own.columns(0, seen), nullptr, own.columns(longest_, 1)});
      clear(kernels, own.columns(seen, end - seen));
    }
    kernels.run(
        kernel::BatchedProduct{group,
                               {of_head, stride},
                               {values},
                               {by_vector(launch.y[kY], positions_).columns(first_column, dim), dim}});
  }

  size_t positions_;
  HeadCounts heads_;
  size_t longest_;
  size_t offset_;
};

}  // namespace

Value cached_attention(Value x, HeadCounts heads, size_t longest, size_t offset) {
  return x.graph().add(std::make_shared<CachedAttention>(x.vectors(), heads, longest, offset), {x},
                       {result_type({x}, vectors_of(x.vectors(), heads.queries * heads.dim)),
                        result_type({x}, {heads.queries, x.vectors(), longest + 1})})[0];
}

}  // namespace lockstep::ir
