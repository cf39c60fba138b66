#include <algorithm>

#include "base/numeric/philox.h"
#include "ops/kernels/reference/reference.h"
#include "ops/kernels/update_rule.h"

namespace lockstep::reference {

using std::size_t;

void run(const kernel::Measure& args) {
  *args.result = {};
  for (size_t row = 0; row < args.rows(); ++row) {
    const float* x = args.x.row(row);
    const float term = args.of_losses ? *x : row_sum(args.x.width, [&](size_t i) { return x[i] * x[i]; });
    args.result->sum.add({&term, 1});
    if (!args.of_losses) args.result->fingerprint += hash128(x, args.x.width * sizeof(float), args.seed(row));
  }
}

void run(const kernel::ReadRows& args) {
  fill(args.y, [&](size_t row, size_t e) {
    if (args.rows[row] != nullptr) return args.rows[row][e];
    if (args.init.scale == 0) return 0.0F;
    const numeric::RandomWords words =
        numeric::philox(args.init.key, static_cast<std::uint32_t>(e / 4), 0, args.ids[row]);
    return args.init.scale * numeric::signed_unit(words.word[e % 4]);
  });
}

void run(const kernel::WriteRows& args) {
  for (size_t row = 0; row < args.x.rows; ++row) std::copy_n(args.x.row(row), args.x.width, args.rows[row]);
}

void run(const kernel::Update& args) {
  const ConstMatrix& gradients = args.gradients;
  kernel::with_rule(args.step.rule, [&]<class AnyRule>(AnyRule /*rule*/) {
    for (size_t row = 0; row < gradients.rows; ++row) {
      if (args.rows[row] == nullptr) continue;
      if (AnyRule::kRowwise)
        accumulate_row(args.step, gradients.row(row), args.rows[row], gradients.width, args.state_stride);
      for (size_t column = 0; column < gradients.width; ++column)
        kernel::update_weight<AnyRule>(args.step, gradients(row, column), args.rows[row], column,
                                       args.state_stride);
    }
  });
}

}  // namespace lockstep::reference
