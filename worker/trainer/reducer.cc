#include "worker/trainer/reducer.h"

#include <algorithm>

#include "devices/thread_pool.h"
#include "ops/model/program.h"
#include "store/gradient.h"
#include "store/tables/id_groups.h"
#include "worker/trainer/workload.h"

namespace lockstep {
namespace {

using message::Push;
using Term = Reducer::Term;

constexpr const char* kWrongSize = "a gradient of the wrong size";

// Adds a subtree's share of a strip to its sibling's, and so on up the tree for as long as the siblings are
// there.
void add_to_tree(Kernels& kernels, Reducer::PartialSums& sums, Term term) {
  DensePiece sum =
      (term.on_device ? std::move(term.floats) : uploaded(kernels.device(), std::move(term.floats))).dense[0];
  LaneSpan lanes = term.lanes;
  while (auto sibling = sums.extract({lanes.first ^ lanes.count, lanes.count})) {
    if (sibling.key().first < lanes.first) std::swap(sum, sibling.mapped());
    add_into(kernels, sum.values, sibling.mapped().values);
    lanes = {lanes.first & ~lanes.count, 2 * lanes.count};
  }
  sums[{lanes.first, lanes.count}] = std::move(sum);
}

// Each term counts as one leaf at its first lane: the tree skips absent lanes, so its shape is the same.
TableRows sum_table(Kernels& kernels, std::span<const Term> terms, std::size_t table, std::size_t width) {
  if (terms.size() == 1) return terms[0].floats.tables[table];
  static const tables::Placement kOneOwner(1, 0);
  std::vector<tables::LaneRun> runs;
  std::vector<std::uint64_t> ids;
  std::vector<std::uint32_t> counts;
  std::vector<Array<float>> rows;
  for (const Term& term : terms) {
    const TableRows& some = term.floats.tables[table];
    if (!some.counts.empty()) {
      counts.resize(ids.size(), 1);
      counts.insert(counts.end(), some.counts.begin(), some.counts.end());
    }
    ids.insert(ids.end(), some.ids.begin(), some.ids.end());
    rows.push_back(some.values);
    runs.push_back({ids.size(), static_cast<std::uint16_t>(term.lanes.first)});
  }
  const tables::IdGroups groups = tables::group_ids(ids, runs, kOneOwner, kernels);
  TableRows sum{groups.distinct, groups.sum_rows(kernels, joined(kernels.device(), rows).data(), width)};
  if (counts.empty()) return sum;
  counts.resize(ids.size(), 1);
  sum.counts = groups.sum_counts(kernels.device(), counts);
  return sum;
}

void sum_tables_and_loss(const Reducer::Setup& setup, std::vector<Term> terms, Push& whole) {
  Kernels& kernels = *setup.kernels;
  std::ranges::sort(terms, {}, [](const Term& term) { return term.lanes.first; });
  for (Term& term : terms) {
    if (!term.on_device) term.floats = uploaded(kernels.device(), std::move(term.floats));
    whole.loss += term.loss;
  }
  parallel_for(whole.gradient.tables.size(), [&](std::size_t t) {
    whole.gradient.tables[t] = sum_table(kernels, terms, t, setup.layout.tables[t].width);
  });
}

// For strip `part`, or with the number after the last strip, for the tables and the loss.
void add_terms(const Reducer::Setup& setup, std::size_t part, std::vector<Term> terms,
               Reducer::Result& result) {
  if (part == result.strips.size()) return sum_tables_and_loss(setup, std::move(terms), result.whole);
  Reducer::PartialSums& sums = result.strips[part];
  for (Term& term : terms) add_to_tree(*setup.kernels, sums, std::move(term));
  if (auto root = sums.extract({0, setup.lanes}))
    result.whole.gradient.dense[part] = std::move(root.mapped());
}

}  // namespace

Reducer::Reducer(Runtime& runtime, Address<Crashed> supervisor, WorkQueue& queue, Setup setup,
                 std::uint64_t first_step, Address<Summed> receiver, Task on_gathered)
    : Actor(runtime, std::move(supervisor)),
      queue_(queue),
      setup_(std::make_shared<Setup>(std::move(setup))),
      receiver_(std::move(receiver)),
      on_gathered_(std::move(on_gathered)),
      first_step_(first_step) {}

std::vector<std::size_t> Reducer::strips_of(const Push& push) const {
  const LaneSpan lanes{push.first_lane, push.lane_count};
  expect(lanes.within(setup_->lanes) && lanes.is_subtree() && push.owner < setup_->placement.owners(),
         kWrongSize);
  const std::vector<tables::Placement::Strip>& strips = setup_->placement.strips(push.owner);
  std::vector<std::size_t> numbers;
  std::vector<tables::DenseRange> ranges;
  for (const DensePiece& piece : push.gradient.dense) {
    const auto strip = std::ranges::lower_bound(
        strips, piece.first, {}, [](const tables::Placement::Strip& each) { return each.range.first; });
    expect(strip != strips.end() && (ranges.empty() || ranges.back().first < piece.first), kWrongSize);
    numbers.push_back(static_cast<std::size_t>(strip - strips.begin()));
    ranges.push_back(strip->range);
  }
  expect(has_shape(push.gradient, ranges, 1,
                   push.last ? table_widths(setup_->layout) : std::vector<std::size_t>()),
         kWrongSize);
  return numbers;
}

bool Reducer::admit(Sum& sum, LaneSpan lanes) const {
  if (sum.lanes == setup_->lanes || sum.arrived.contains(lanes.first)) return false;
  const auto next = sum.arrived.upper_bound(lanes.first);
  expect((next == sum.arrived.end() || lanes.end() <= next->first) &&
             (next == sum.arrived.begin() || std::prev(next)->second.end() <= lanes.first),
         "a lane's gradient twice");
  sum.arrived.emplace_hint(next, lanes.first, lanes);
  sum.lanes += lanes.count;
  return true;
}

void Reducer::on(Piece piece) {
  Push& push = piece.push;
  const std::vector<std::size_t> strips = strips_of(push);
  Steps& steps = by_owner_.try_emplace(push.owner, Steps{first_step_}).first->second;
  if (push.step < steps.earliest) return;
  expect(push.step - steps.earliest <= setup_->window, "a gradient for a step that has not begun");
  const std::size_t tables_part = setup_->placement.strips(push.owner).size();
  const auto [entry, is_new] = steps.gatherings.try_emplace(push.step);
  if (is_new && piece.on_device && push.lane_count == setup_->lanes && push.last &&
      strips.size() == tables_part) {
    receiver_({std::move(push)});
  } else if (is_new || entry->second.open > 0) {
    gather(entry->second, std::move(piece), strips);
  }
  while (steps.gatherings.contains(steps.earliest) && steps.gatherings.at(steps.earliest).open == 0) {
    steps.gatherings.erase(steps.earliest++);
    on_gathered_();
  }
}

void Reducer::gather(Gathering& gathering, Piece piece, const std::vector<std::size_t>& strips) {
  Push& push = piece.push;
  const std::size_t tables_part = setup_->placement.strips(push.owner).size();
  if (!gathering.result) {
    const ParameterSlice blank{std::vector<DensePiece>(tables_part),
                               std::vector<TableRows>(setup_->layout.tables.size())};
    gathering = {
        std::vector<Sum>(tables_part + 1), tables_part + 1,
        std::make_shared<Result>(Push{push.generation, push.step, push.owner, 0, setup_->lanes, blank, true},
                                 std::vector<PartialSums>(tables_part))};
  }

  const LaneSpan lanes{push.first_lane, push.lane_count};
  std::vector<std::pair<std::size_t, std::vector<Term>>> due;
  const auto take = [&](std::size_t part, ParameterSlice floats) {
    // A smaller strip's terms are not worth a task each.
    constexpr std::size_t kLargeStrip = tables::Placement::kStripFloats / 16;
    Sum& sum = gathering.sums[part];
    if (!admit(sum, lanes)) return;
    const bool is_large = part < tables_part && floats.dense[0].values.size() >= kLargeStrip;
    sum.waiting.push_back({lanes, std::move(floats), push.loss, piece.on_device});
    if (sum.lanes == setup_->lanes) {
      --gathering.open;
      sum.arrived.clear();
    }
    if (sum.lanes == setup_->lanes || is_large) due.emplace_back(part, std::exchange(sum.waiting, {}));
  };
  for (std::size_t i = 0; i < strips.size(); ++i) take(strips[i], {{std::move(push.gradient.dense[i])}});
  if (push.last) take(tables_part, {{}, std::move(push.gradient.tables)});
  if (due.empty()) return;

  auto add = [setup = setup_, result = gathering.result, due = std::move(due)]() mutable {
    parallel_for(due.size(),
                 [&](std::size_t i) { add_terms(*setup, due[i].first, std::move(due[i].second), *result); });
    return result;
  };
  if (gathering.open > 0) {
    offload(queue_, [add = std::move(add)]() mutable { add(); });
  } else {
    offload(queue_, [add = std::move(add)]() mutable { return Summed{std::move(add()->whole)}; });
  }
}

message::Wait Reducer::wait(std::uint32_t owner) const {
  const auto steps = by_owner_.find(owner);
  message::Wait wait{message::Wait::For::kGradient,
                     steps == by_owner_.end() ? first_step_ : steps->second.earliest, 0, setup_->lanes - 1};
  if (steps == by_owner_.end() || !steps->second.gatherings.contains(wait.step)) return wait;
  const std::map<std::uint32_t, LaneSpan>& terms = steps->second.gatherings.at(wait.step).sums.back().arrived;
  for (auto term = terms.begin(); term != terms.end() && term->first == wait.first; ++term)
    wait.first = term->second.end();
  for (auto term = terms.rbegin(); term != terms.rend() && term->second.end() == wait.last + 1; ++term)
    wait.last = term->first - 1;
  return wait;
}

}  // namespace lockstep
