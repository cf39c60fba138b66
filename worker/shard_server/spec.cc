#include "worker/shard_server/spec.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/arithmetic.h"
#include "base/text.h"
#include "store/gradient.h"

namespace lockstep::servers {
namespace {

constexpr double kHuge = 1e30;

void check_optimizer(const TensorSpec& spec) {
  const optimizers::OptimizerKind& kind = optimizers::optimizer_kind(spec.optimizer, {title_of(spec)});
  const auto check = [&](const char* name, double value, double limit, bool has_it = true) {
    if (std::isnan(value) || value < 0 || value >= limit)
      throw bad_input({title_of(spec)},
                      fmt::format("{} is {}, and must be at least 0 and below {}", name, value, limit));
    if (value > 0 && !has_it)
      throw bad_input({title_of(spec)}, fmt::format("{} has no {}", spec.optimizer, name));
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

optimizers::OptimizerSettings optimizer_settings(const TensorSpec& spec) {
  return {.kind = spec.optimizer,
          .rate = spec.rate,
          .momentum = spec.momentum,
          .betas = {spec.beta1, spec.beta2},
          .epsilon = spec.epsilon > 0 ? spec.epsilon : optimizers::optimizer_kind(spec.optimizer).epsilon,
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

std::size_t dense_size_of(const TensorSpec& spec) {
  return spec.dense ? round_up(spec.width, kDenseBlock) : 0;
}

std::string title_of(const TensorSpec& spec) {
  return (spec.dense ? "tensor " : "table ") + quoted_text(spec.name);
}

float largest_gradient(const TensorSpec& spec) {
  return static_cast<float>(optimizers::largest_safe_gradient(optimizer_settings(spec)) /
                            std::max(spec.lanes, 1U));
}

const TensorEntry* find_tensor(const std::vector<TensorEntry>& tensors, const std::string& name) {
  const auto found =
      std::ranges::find_if(tensors, [&](const TensorEntry& each) { return each.spec.name == name; });
  return found == tensors.end() ? nullptr : &*found;
}

void check_spec(const TensorSpec& spec) {
  const auto demand = [&](bool holds, const std::string& otherwise) {
    if (!holds) throw bad_input({title_of(spec)}, otherwise);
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
  demand(has_lanes(spec) || spec.staleness == 0, "staleness counts steps, so it needs lanes");
  demand(has_lanes(spec) || spec.expire_after == 0, "expire_after counts steps, so it needs lanes");
  demand(!spec.dense || (spec.min_count | spec.expire_after | spec.max_rows) == 0,
         "only a table has min_count, expire_after and max_rows");
  check_optimizer(spec);
}

void check_new_spec(const TensorSpec& spec) {
  check_spec(spec);
  if (optimizers::decay_diverges(optimizer_settings(spec))) {
    throw bad_input({title_of(spec)}, "rate times weight_decay is 2 or more, so decay makes the weights grow",
                    "lower one of them");
  }
  if (spec.epsilon > 0 && spec.epsilon < 1 / kHuge)
    throw bad_input({title_of(spec)}, "epsilon is too small for float32", "use at least 1e-30");
}

void check_start(const TensorSpec& spec, const ParameterSlice& start) {
  if (start.dense.empty() && start.tables.empty()) return;
  const bool fits = spec.dense ? has_shape(start, {{0, dense_size_of(spec)}}, 1, {})
                               : has_shape(start, {}, 1, table_widths(layout_of(spec)));
  if (!fits) throw bad_input({title_of(spec)}, "its first values are not of its shape");
}

WeightLayout layout_of(const TensorSpec& spec) {
  WeightLayout layout;
  layout.dense_size = dense_size_of(spec);
  if (spec.dense) {
    layout.parameters.push_back(
        {.name = spec.name, .shape = {spec.width}, .init_scale = spec.init_scale, .size = spec.width});
  } else {
    layout.tables.push_back({.name = spec.starts_as.empty() ? spec.name : spec.starts_as,
                             .width = spec.width,
                             .init_scale = spec.init_scale});
  }
  return layout;
}

Shard::Setup shard_setup(const TensorSpec& spec, std::shared_ptr<Kernels> kernels,
                         const ParameterSlice& start) {
  WeightLayout layout = layout_of(spec);
  for (const DensePiece& whole : start.dense)
    layout.parameters[0].start.assign(whole.values.begin(), whole.values.end());
  const optimizers::OptimizerSettings settings = optimizer_settings(spec);
  // An answer may still be on its way out when the next update comes, as it may with async training.
  const Staleness staleness{spec.staleness, true};
  return {std::move(kernels),
          std::move(layout),
          spec.seed,
          optimizers::Optimizer(settings, optimizers::WeightKind::kDense, 0),
          optimizers::Optimizer(settings, optimizers::WeightKind::kTable, 0),
          staleness,
          {.min_count = spec.min_count, .expire_after = spec.expire_after, .max_rows = spec.max_rows}};
}

std::shared_ptr<Shard> new_shard(const TensorSpec& spec, const std::shared_ptr<Kernels>& kernels,
                                 const tables::SlotSet& slots, const ParameterSlice& start) {
  check_spec(spec);
  check_start(spec, start);
  auto shard = std::make_shared<Shard>(shard_setup(spec, kernels, start));
  shard->seed(slots);
  for (const TableRows& rows : start.tables) add_first_rows(*shard, rows);
  shard->keep_only(slots);
  return shard;
}

void start_afresh(Shard& shard, const TableRows& rows) {
  shard.clear_tables();
  add_first_rows(shard, rows);
  shard.keep_only(shard.held());
}

TensorSpec at_rate(TensorSpec spec, double rate) {
  spec.rate = rate;
  return spec;
}

std::vector<DensePiece> dense_in(const std::vector<DensePiece>& pieces,
                                 const std::vector<tables::DenseRange>& ranges) {
  std::vector<DensePiece> chosen;
  chosen.reserve(ranges.size());
  for (const tables::DenseRange range : ranges) {
    const auto after = std::ranges::upper_bound(pieces, range.first, {}, &DensePiece::first);
    require(after != pieces.begin(), "a piece covers each range");
    const DensePiece& piece = *std::prev(after);
    chosen.push_back({range.first, piece.values.slice(range.first - piece.first, range.size)});
  }
  return chosen;
}

}  // namespace lockstep::servers
