#include "worker/shard_server/spec.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/numeric/arithmetic.h"
#include "base/text.h"
#include "store/gradient.h"

namespace lockstep::servers {
namespace {

constexpr double kHuge = 1e30;

void check_optimizer(const Spec& spec) {
  const OptimizerKind& kind = optimizer_kind(spec.optimizer, {spec.title()});
  const auto check = [&](const char* name, double value, double limit, bool has_it = true) {
    if (std::isnan(value) || value < 0 || value >= limit)
      throw bad_input({spec.title()},
                      fmt::format("{} is {}, and must be at least 0 and below {}", name, value, limit));
    if (value > 0 && !has_it)
      throw bad_input({spec.title()}, fmt::format("{} has no {}", spec.optimizer, name));
  };
  check("rate", spec.rate, kHuge);
  check("momentum", spec.momentum, 1, kind.has_momentum);
  check("the first beta", spec.beta1, 1);
  check("the second beta", spec.beta2, 1);
  check("epsilon", spec.epsilon, kHuge, kind.has_epsilon());
  check("weight_decay", spec.weight_decay, kHuge);
  check("l1", spec.l1, kHuge, kind.has_penalties);
  check("l2", spec.l2, kHuge, kind.has_penalties);
  check("init_scale", spec.init_scale, kHuge);
}

OptimizerSettings optimizer_settings(const Spec& spec) {
  return {.kind = spec.optimizer,
          .rate = spec.rate,
          .momentum = spec.momentum,
          .betas = {spec.beta1, spec.beta2},
          .epsilon = spec.epsilon > 0 ? spec.epsilon : optimizer_kind(spec.optimizer).epsilon,
          .weight_decay = spec.weight_decay,
          .l1 = spec.l1,
          .l2 = spec.l2};
}

// The rows have no optimizer state yet.
void add_first_rows(Shard& shard, const TableRows& all) {
  const TableRows rows = rows_in(*shard.setup().kernels, all, shard.held());
  const std::size_t width = shard.table(0).width();
  const std::size_t stride = shard.row_floats(0);
  const auto with_state = Array<float>::filled(rows.ids.size() * stride, 0);
  for (std::size_t r = 0; r < rows.ids.size(); ++r)
    std::copy_n(&rows.values[r * width], width, &with_state[r * stride]);
  shard.add_rows(0, {rows.ids, with_state});
}

}  // namespace

std::size_t Spec::dense_size() const { return dense ? round_up(width, kDenseBlock) : 0; }

std::string Spec::title() const { return (dense ? "tensor " : "table ") + quoted_text(name); }

float Spec::largest_gradient() const {
  return static_cast<float>(largest_safe_gradient(optimizer_settings(*this)) / std::max(lanes, 1U));
}

void check_spec(const Spec& spec) {
  const auto demand = [&](bool holds, const std::string& otherwise) {
    if (!holds) throw bad_input({spec.title()}, otherwise);
  };
  demand(!spec.name.empty() && spec.name.size() <= kLongestName &&
             std::ranges::all_of(spec.name, [](char letter) { return letter >= ' ' && letter <= '~'; }),
         fmt::format("a name has 1 to {} printable ASCII characters", kLongestName));
  const std::uint64_t widest = spec.dense ? kMostFloats : kWidestRow;
  demand(spec.width > 0 && spec.width <= widest,
         fmt::format("its {} is {}, and must be from 1 to {}", spec.dense ? "size" : "width",
                     with_commas(spec.width), with_commas(widest)));
  demand(spec.lanes == 0 || (std::has_single_bit(spec.lanes) && spec.lanes <= kMostLanes),
         fmt::format("lanes is {}, and must be 0 or a power of two up to {}", spec.lanes,
                     with_commas(kMostLanes)));
  demand(spec.staleness <= kMostStaleness,
         fmt::format("staleness is {}, and may be at most {}", spec.staleness, kMostStaleness));
  demand(spec.stepped() || spec.staleness == 0, "staleness counts steps, so it needs lanes");
  demand(spec.stepped() || spec.expire_after == 0, "expire_after counts steps, so it needs lanes");
  demand(!spec.dense || (spec.min_count | spec.expire_after | spec.max_rows) == 0,
         "only a table has min_count, expire_after and max_rows");
  check_optimizer(spec);
}

void check_new_spec(const Spec& spec) {
  check_spec(spec);
  if (decay_diverges(optimizer_settings(spec))) {
    throw bad_input({spec.title()}, "rate times weight_decay is 2 or more, so decay makes the weights grow",
                    "lower one of them");
  }
  if (spec.epsilon > 0 && spec.epsilon < 1 / kHuge)
    throw bad_input({spec.title()}, "epsilon is too small for float32", "use at least 1e-30");
}

void check_start(const Spec& spec, const ParameterSlice& start) {
  if (start.dense.empty() && start.tables.empty()) return;
  const bool fits = spec.dense ? has_shape(start, {{0, spec.dense_size()}}, 1, {})
                               : has_shape(start, {}, 1, table_widths(layout_of(spec)));
  if (!fits) throw bad_input({spec.title()}, "its first values are not of its shape");
}

WeightLayout layout_of(const Spec& spec) {
  WeightLayout layout;
  layout.dense_size = spec.dense_size();
  if (spec.dense) {
    layout.parameters.push_back(
        {.name = spec.name, .shape = {spec.width}, .init_scale = spec.init_scale, .size = spec.width});
  } else {
    layout.tables.push_back({.name = spec.name, .width = spec.width, .init_scale = spec.init_scale});
  }
  return layout;
}

Shard::Setup shard_setup(const Spec& spec, std::shared_ptr<Kernels> kernels, const ParameterSlice& start) {
  WeightLayout layout = layout_of(spec);
  for (const DensePiece& whole : start.dense)
    layout.parameters[0].start.assign(whole.values.begin(), whole.values.end());
  const OptimizerSettings settings = optimizer_settings(spec);
  // An answer may still be on its way out when the next update comes, as it may with async training.
  const Staleness staleness{spec.staleness, true};
  return {std::move(kernels),
          std::move(layout),
          spec.seed,
          Optimizer(settings, WeightKind::kDense, 0),
          Optimizer(settings, WeightKind::kTable, 0),
          staleness,
          {.min_count = spec.min_count, .expire_after = spec.expire_after, .max_rows = spec.max_rows}};
}

std::shared_ptr<Shard> new_shard(const Spec& spec, const std::shared_ptr<Kernels>& kernels,
                                 const SlotSet& slots, const ParameterSlice& start) {
  check_spec(spec);
  check_start(spec, start);
  auto shard = std::make_shared<Shard>(shard_setup(spec, kernels, start));
  shard->seed(slots);
  for (const TableRows& rows : start.tables) add_first_rows(*shard, rows);
  shard->keep_only(slots);
  return shard;
}

std::vector<DensePiece> dense_in(const std::vector<DensePiece>& pieces,
                                 const std::vector<DenseRange>& ranges) {
  std::vector<DensePiece> chosen;
  chosen.reserve(ranges.size());
  for (const DenseRange range : ranges) {
    const auto after = std::ranges::upper_bound(pieces, range.first, {}, &DensePiece::first);
    require(after != pieces.begin(), "a piece covers each range");
    const DensePiece& piece = *std::prev(after);
    chosen.push_back({range.first, piece.values.slice(range.first - piece.first, range.size)});
  }
  return chosen;
}

}  // namespace lockstep::servers
