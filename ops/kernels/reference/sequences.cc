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
  Standardised(ConstMatrix x, size_t row, kernel::NormRule rule) : values(x.row(row), x.row(row) + x.width) {
    const float centre = rule.centres ? mean([&](size_t i) { return values[i]; }) : 0;
    for (float& value : values) value -= centre;
    scale = 1 / std::sqrt(mean([&](size_t i) { return values[i] * values[i]; }) + rule.epsilon);
    for (float& value : values) value *= scale;
  }

  template <class Term>
  float mean(const Term& term) const {
    return row_sum(values.size(), term) / static_cast<float>(values.size());
  }

  std::vector<float> values;
  float scale = 0;
};

// One head of one place. Queries and keys go by their positions.
struct Head {
  // Its share of a matrix, or of one of its thirds.
  template <class View>
  View part(View whole, size_t third = 0) const {
    return whole.row_range(first_row, first_row + shape.positions)
        .columns(third * shape.width() + number * shape.head_dim, shape.head_dim);
  }

  size_t keys_taken(size_t query) const {
    return shape.causal ? std::min(round_up(query + 1, kernel::kKeysAtOnce), shape.positions)
                        : shape.positions;
  }
  bool sees(size_t query, size_t key) const { return !shape.causal || key <= query; }

  float dot(const float* a, const float* b) const {
    return chain(0, shape.head_dim, [&](size_t e) { return a[e]; }, [&](size_t e) { return b[e]; });
  }
  float score(size_t query, size_t key) const {
    return sees(query, key) ? dot(part(qkv).row(query), part(qkv, 1).row(key)) * shape.scale() : -INFINITY;
  }

  // What dropout multiplies a share by.
  float factor(const kernel::Noise& noise, size_t query, size_t key) const {
    return noise.drops(noise.place(first_row), shape.element(number, key, query)) ? 0 : noise.keep_scale;
  }

  kernel::AttentionShape shape;
  ConstMatrix qkv;
  size_t first_row;
  size_t number;
};

template <class Body>
void for_each_query(const kernel::AttentionShape& shape, ConstMatrix qkv, const Body& body) {
  for (size_t row = 0; row < qkv.rows; ++row) {
    const size_t query = row % shape.positions;
    for (size_t number = 0; number < shape.heads; ++number)
      body(Head{shape, qkv, row - query, number}, query);
  }
}

// Turns -0 into +0, so that leaving out the terms of hidden keys can change no bit.
float unsigned_zero(float value) { return value + 0.0F; }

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
    const Matrix dtable = lane_matrix(args.dtable, lane, args.tokens.count, args.dy.width);
    const Matrix dpositions =
        lane_matrix(args.dpositions, lane, args.dpositions.first == nullptr ? 0 : positions, args.dy.width);
    fill(dtable, [&](size_t id, size_t e) { return args.tied ? dtable(id, e) : 0; });
    fill(dpositions, [](size_t, size_t) { return 0.0F; });
    for (size_t row = begin; row < begin + args.lane_rows; ++row) {
      for (size_t e = 0; e < args.dy.width; ++e) {
        dtable(id_at(args.tokens, row), e) += args.dy(row, e);
        if (dpositions.rows > 0) dpositions(row % positions, e) += args.dy(row, e);
      }
    }
  }
}

void run(const kernel::LayerNorm& args) {
  for (size_t row = 0; row < args.x.rows; ++row) {
    const Standardised x(args.x, row, args.rule);
    fill(args.y.row_range(row, row + 1), [&](size_t, size_t e) {
      return kernel::fused(x.values[e], args.weight[e], args.bias == nullptr ? 0 : args.bias[e]);
    });
  }
  run(kernel::Dropout{args.y, args.y, args.noise});
}

void run(const kernel::LayerNormBackward& args) {
  const size_t dim = args.x.width;
  run(kernel::Dropout{args.dy, args.dy, args.noise});
  std::vector<Standardised> x;
  for (size_t row = 0; row < args.x.rows; ++row) {
    const Standardised& own = x.emplace_back(args.x, row, args.rule);
    if (args.dx.data == nullptr) continue;
    const auto scaled = [&](size_t e) { return args.dy(row, e) * args.weight[e]; };
    const float mean = args.rule.centres ? own.mean(scaled) : 0;
    const float along = own.mean([&](size_t e) { return scaled(e) * own.values[e]; });
    fill(args.dx.row_range(row, row + 1),
         [&](size_t, size_t e) { return (scaled(e) - mean - along * own.values[e]) * own.scale; });
  }
  for (size_t begin = 0, lane = 0; begin < args.x.rows; begin += args.lane_rows, ++lane) {
    const size_t end = begin + args.lane_rows;
    fill(lane_matrix(args.dweight, lane, 1, dim), [&](size_t, size_t e) {
      return column_sum(begin, end, [&](size_t row) { return args.dy(row, e) * x[row].values[e]; });
    });
    if (args.dbias.first == nullptr) continue;
    fill(lane_matrix(args.dbias, lane, 1, dim), [&](size_t, size_t e) {
      return column_sum(begin, end, [&](size_t row) { return args.dy(row, e); });
    });
  }
}

void run(const kernel::Attention& args) {
  for_each_query(args.shape, args.qkv, [&](const Head& head, size_t query) {
    const ConstMatrix values = head.part(args.qkv, 2);
    std::vector<float> shares(head.keys_taken(query));
    const auto share = [&](size_t key) { return shares[key]; };
    std::vector<float> sums(values.width);
    float largest = -INFINITY;
    float total = 0;
    for (size_t begin = 0; begin < shares.size(); begin += kernel::kKeysAtOnce) {
      const size_t end = std::min(begin + kernel::kKeysAtOnce, shares.size());
      const float before = largest;
      for (size_t key = begin; key < end; ++key)
        largest = std::max(largest, shares[key] = head.score(query, key));
      for (size_t key = begin; key < end; ++key) shares[key] = kernel::decay(shares[key] - largest);
      const float fade = kernel::decay(before - largest);
      total = sum_in_order(begin, end, share, total * fade);
      for (size_t key = begin; key < end; ++key) shares[key] *= head.factor(args.noise, query, key);
      for (size_t e = 0; e < sums.size(); ++e)
        sums[e] = chain(begin, end, share, [&](size_t key) { return values(key, e); }, sums[e] * fade);
    }
    args.log_sums(head.first_row + query, head.number) = largest + kernel::logarithm(total);
    for (size_t e = 0; e < sums.size(); ++e)
      head.part(args.y)(query, e) = unsigned_zero(sums[e] * (1 / total));
  });
}

// Each element of the gradient is one chain, over the keys or over the queries.
void run(const kernel::AttentionBackward& args) {
  const size_t dim = args.shape.head_dim;
  const auto add = [&](float factor, const float* terms, float* sums) {
    for (size_t e = 0; e < dim; ++e) sums[e] = kernel::fused(factor, terms[e], sums[e]);
  };
  fill(args.dqkv, [](size_t, size_t) { return 0.0F; });
  for_each_query(args.shape, args.qkv, [&](const Head& head, size_t query) {
    const float* dy = head.part(args.dy).row(query);
    const float mean_dshare = row_sum(dim, [&](size_t e) { return dy[e] * head.part(args.y)(query, e); });
    const float log_sum = args.log_sums(head.first_row + query, head.number);
    for (size_t key = 0; key < head.keys_taken(query); ++key) {
      const bool sees = head.sees(query, key);
      const float share = sees ? kernel::decay(head.score(query, key) - log_sum) : 0;
      const float factor = head.factor(args.noise, query, key);
      const float dshare = head.dot(dy, head.part(args.qkv, 2).row(key)) * factor;
      const float dscore = sees ? share * (dshare - mean_dshare) * args.shape.scale() : 0;
      add(dscore, head.part(args.qkv, 1).row(key), head.part(args.dqkv).row(query));
      add(dscore, head.part(args.qkv).row(query), head.part(args.dqkv, 1).row(key));
      add(share * factor, dy, head.part(args.dqkv, 2).row(key));
    }
  });
  fill(args.dqkv, [&](size_t row, size_t column) { return unsigned_zero(args.dqkv(row, column)); });
}

void run(const kernel::Rotate& args) {
  fill(args.y, [&](size_t row, size_t column) { return args.element(row, column); });
}

void run(const kernel::Gate& args) {
  fill(args.y, [&](size_t row, size_t e) {
    return kernel::silu(args.x(row, e)).value * args.x(row, args.y.width + e);
  });
}

void run(const kernel::GateBackward& args) {
  const size_t width = args.dy.width;
  fill(args.dx, [&](size_t row, size_t column) {
    const size_t e = column % width;
    const kernel::Sloped gate = kernel::silu(args.x(row, e));
    return args.dy(row, e) * (column < width ? gate.slope * args.x(row, width + e) : gate.value);
  });
}

}  // namespace lockstep::reference
