#include <algorithm>
#include <cmath>
#include <vector>

#include "ops/kernels/reference/reference.h"

namespace lockstep::reference {
namespace {

using std::size_t;

size_t id_at(const kernel::Tokens& tokens, size_t row) {
  return static_cast<size_t>(tokens.ids(row / tokens.ids.width, row % tokens.ids.width));
}

// One row, less its mean and over its deviation.
struct Standardised {
  Standardised(ConstMatrix x, size_t row) : values(x.row(row), x.row(row) + x.width) {
    const auto count = static_cast<double>(x.width);
    const double mean = sum(0, x.width, [&](size_t i) { return values[i]; }) / count;
    for (double& value : values) value -= mean;
    deviation = std::sqrt(sum(0, x.width, [&](size_t i) { return values[i] * values[i]; }) / count +
                          kernel::kNormEpsilon);
    for (double& value : values) value /= deviation;
  }

  std::vector<double> values;
  double deviation = 0;
};

// What one query sees: the rows [begin, end), and its score against each.
struct Query {
  Query(const kernel::AttentionShape& shape, ConstMatrix qkv, size_t row, size_t head)
      : begin(row - row % shape.positions),
        end(shape.causal ? row + 1 : begin + shape.positions),
        q(head * shape.head_dim),
        k(q + shape.width()),
        v(k + shape.width()),
        scale(1 / std::sqrt(static_cast<double>(shape.head_dim))) {
    for (size_t key = begin; key < end; ++key) {
      scores.push_back(scale * sum(0, shape.head_dim,
                                   [&](size_t e) { return double{qkv(row, q + e)} * qkv(key, k + e); }));
    }
  }

  double share(size_t key, double log_sum) const { return std::exp(scores[key - begin] - log_sum); }

  size_t begin;
  size_t end;
  size_t q;  // The head's first column in each third of a row.
  size_t k;
  size_t v;
  double scale;
  std::vector<double> scores;
};

}  // namespace

void run(const kernel::EmbedTokens& args) {
  const size_t dim = args.y.width;
  fill(args.y, [&](size_t row, size_t e) {
    const float token = args.table[id_at(args.tokens, row) * dim + e];
    return args.positions == nullptr ? token : token + args.positions[row % args.tokens.ids.width * dim + e];
  });
  run(kernel::Dropout{args.y, args.y, args.tokens.noise});
}

void run(const kernel::EmbedTokensBackward& args) {
  const size_t positions = args.tokens.ids.width;
  run(kernel::Dropout{args.dy, args.dy, args.tokens.noise});
  for (size_t begin = 0, lane = 0; begin < args.dy.rows; begin += args.lane_rows, ++lane) {
    const auto sum_where = [&](size_t e, const auto& chosen) {
      return sum(begin, begin + args.lane_rows,
                 [&](size_t row) { return chosen(row) ? args.dy(row, e) : 0; });
    };
    const Matrix dtable = lane_matrix(args.dtable, lane, args.tokens.count, args.dy.width);
    fill(dtable, [&](size_t id, size_t e) {
      return (args.tied ? dtable(id, e) : 0) +
             sum_where(e, [&](size_t row) { return id_at(args.tokens, row) == id; });
    });
    if (args.dpositions.first == nullptr) continue;
    fill(lane_matrix(args.dpositions, lane, positions, args.dy.width), [&](size_t position, size_t e) {
      return sum_where(e, [&](size_t row) { return row % positions == position; });
    });
  }
}

void run(const kernel::LayerNorm& args) {
  for (size_t row = 0; row < args.x.rows; ++row) {
    const Standardised x(args.x, row);
    fill(args.y.row_range(row, row + 1),
         [&](size_t, size_t e) { return x.values[e] * args.weight[e] + args.bias[e]; });
  }
  run(kernel::Dropout{args.y, args.y, args.noise});
}

void run(const kernel::LayerNormBackward& args) {
  const size_t dim = args.x.width;
  run(kernel::Dropout{args.dy, args.dy, args.noise});
  std::vector<Standardised> x;
  for (size_t row = 0; row < args.x.rows; ++row) {
    const std::vector<double>& values = x.emplace_back(args.x, row).values;
    if (args.dx.data == nullptr) continue;
    const auto scaled = [&](size_t e) { return double{args.dy(row, e)} * args.weight[e]; };
    const double total = sum(0, dim, scaled);
    const double along = sum(0, dim, [&](size_t e) { return scaled(e) * values[e]; });
    fill(args.dx.row_range(row, row + 1), [&](size_t, size_t e) {
      return (scaled(e) - (total + along * values[e]) / static_cast<double>(dim)) / x.back().deviation;
    });
  }
  for (size_t begin = 0, lane = 0; begin < args.x.rows; begin += args.lane_rows, ++lane) {
    const size_t end = begin + args.lane_rows;
    fill(lane_matrix(args.dweight, lane, 1, dim), [&](size_t, size_t e) {
      return sum(begin, end, [&](size_t row) { return args.dy(row, e) * x[row].values[e]; });
    });
    fill(lane_matrix(args.dbias, lane, 1, dim),
         [&](size_t, size_t e) { return sum(begin, end, [&](size_t row) { return args.dy(row, e); }); });
  }
}

void run(const kernel::Attention& args) {
  for (size_t row = 0; row < args.y.rows; ++row) {
    for (size_t head = 0; head < args.shape.heads; ++head) {
      const Query query(args.shape, args.qkv, row, head);
      const double largest = std::ranges::max(query.scores);
      const double log_sum = largest + std::log(sum(query.begin, query.end,
                                                    [&](size_t key) { return query.share(key, largest); }));
      args.log_sums(row, head) = static_cast<float>(log_sum);
      fill(args.y.row_range(row, row + 1).columns(query.q, args.shape.head_dim), [&](size_t, size_t e) {
        return sum(query.begin, query.end,
                   [&](size_t key) { return query.share(key, log_sum) * args.qkv(key, query.v + e); });
      });
    }
  }
}

void run(const kernel::AttentionBackward& args) {
  const size_t dim = args.shape.head_dim;
  std::vector<double> sums(args.dqkv.rows * args.dqkv.width);
  const MatrixView<double> dqkv{sums.data(), args.dqkv.rows, args.dqkv.width, args.dqkv.width};
  for (size_t row = 0; row < args.y.rows; ++row) {
    for (size_t head = 0; head < args.shape.heads; ++head) {
      const Query query(args.shape, args.qkv, row, head);
      const float* dy = args.dy.row(row) + query.q;
      for (size_t key = query.begin; key < query.end; ++key) {
        const double share = query.share(key, args.log_sums(row, head));
        const double dscore =
            query.scale * share * sum(0, dim, [&](size_t e) {
              return dy[e] * (double{args.qkv(key, query.v + e)} - args.y(row, query.q + e));
            });
        for (size_t e = 0; e < dim; ++e) {
          dqkv(row, query.q + e) += dscore * args.qkv(key, query.k + e);
          dqkv(key, query.k + e) += dscore * args.qkv(row, query.q + e);
          dqkv(key, query.v + e) += share * dy[e];
        }
      }
    }
  }
  fill(args.dqkv, dqkv);
}

}  // namespace lockstep::reference
