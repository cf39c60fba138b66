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

// The terms are in order of lane, and together are one subtree. The sum is left in the first.
void sum_strip(Kernels& kernels, std::span<const Term> terms) {
  if (terms.size() == 1) return;
  const std::uint32_t middle = (terms.front().lanes.first + terms.back().lanes.end()) / 2;
  const auto left = static_cast<std::size_t>(
      std::ranges::find(terms, middle, [](const Term& term) { return term.lanes.first; }) - terms.begin());
  sum_strip(kernels, terms.first(left));
  sum_strip(kernels, terms.subspan(left));
  add_into(kernels, terms[0].floats.dense[0].values, terms[left].floats.dense[0].values);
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

// Fills in strip `part` of the whole, or with the number after the last strip, its tables and loss.
void finish_sum(const Reducer::Setup& setup, std::map<std::uint32_t, Term> by_lane, std::size_t part,
                Push& whole) {
  Kernels& kernels = *setup.kernels;
  std::vector<Term> terms;
  for (auto& [lane, term] : by_lane) {
    if (!term.on_device) term.floats = uploaded(kernels.device(), std::move(term.floats));
    terms.push_back(std::move(term));
  }
  if (part < whole.gradient.dense.size()) {
    sum_strip(kernels, terms);
    whole.gradient.dense[part] = terms[0].floats.dense[0];
    return;
  }
  for (const Term& term : terms) whole.loss += term.loss;
  parallel_for(whole.gradient.tables.size(), [&](std::size_t t) {
    whole.gradient.tables[t] = sum_table(kernels, terms, t, setup.layout.tables[t].width);
  });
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

bool Reducer::add(Sum& sum, Term term) const {
  const LaneSpan lanes = term.lanes;
  if (sum.lanes == setup_->lanes || sum.terms.contains(lanes.first)) return false;  // A repeat.
  const auto next = sum.terms.upper_bound(lanes.first);
  expect((next == sum.terms.end() || lanes.end() <= next->first) &&
             (next == sum.terms.begin() || std::prev(next)->second.lanes.end() <= lanes.first),
         "a lane's gradient twice");
  sum.terms.emplace_hint(next, lanes.first, std::move(term));
  sum.lanes += lanes.count;
  return sum.lanes == setup_->lanes;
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
  if (!gathering.whole) {
    const ParameterSlice blank{std::vector<DensePiece>(tables_part),
                               std::vector<TableRows>(setup_->layout.tables.size())};
    gathering = {
        std::vector<Sum>(tables_part + 1), tables_part + 1,
        std::make_shared<Push>(Push{push.generation, push.step, push.owner, 0, setup_->lanes, blank, true})};
  }

  const LaneSpan lanes{push.first_lane, push.lane_count};
  std::vector<std::pair<std::size_t, std::map<std::uint32_t, Term>>> complete;
  const auto take = [&](std::size_t part, ParameterSlice floats) {
    if (add(gathering.sums[part], {lanes, std::move(floats), push.loss, piece.on_device}))
      complete.emplace_back(part, std::exchange(gathering.sums[part].terms, {}));
  };
  for (std::size_t i = 0; i < strips.size(); ++i) take(strips[i], {{std::move(push.gradient.dense[i])}});
  if (push.last) take(tables_part, {{}, std::move(push.gradient.tables)});
  if (complete.empty()) return;

  gathering.open -= complete.size();
  auto finish = [setup = setup_, whole = gathering.whole, complete = std::move(complete)]() mutable {
    parallel_for(complete.size(), [&](std::size_t i) {
      finish_sum(*setup, std::move(complete[i].second), complete[i].first, *whole);
    });
    return whole;
  };
  if (gathering.open > 0) {
    offload(queue_, [finish = std::move(finish)]() mutable { finish(); });
  } else {
    offload(queue_, [finish = std::move(finish)]() mutable { return Summed{std::move(*finish())}; });
  }
}

message::Wait Reducer::wait(std::uint32_t owner) const {
  const auto steps = by_owner_.find(owner);
  message::Wait wait{message::Wait::For::kGradient,
                     steps == by_owner_.end() ? first_step_ : steps->second.earliest, 0, setup_->lanes - 1};
  if (steps == by_owner_.end() || !steps->second.gatherings.contains(wait.step)) return wait;
  const std::map<std::uint32_t, Term>& terms = steps->second.gatherings.at(wait.step).sums.back().terms;
  for (auto term = terms.begin(); term != terms.end() && term->first == wait.first; ++term)
    wait.first = term->second.lanes.end();
  for (auto term = terms.rbegin(); term != terms.rend() && term->second.lanes.end() == wait.last + 1; ++term)
    wait.last = term->first - 1;
  return wait;
}

}  // namespace lockstep
