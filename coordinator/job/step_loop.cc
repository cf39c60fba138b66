#include "coordinator/job/step_loop.h"

#include <algorithm>

#include "coordinator/job/step_rules.h"
#include "replication/failure_detector.h"
#include "worker/trainer/workload.h"

namespace lockstep {
namespace {

using For = message::Wait::For;

// Losses are reported in the label's own unit, though a regression trains on standardised ones.
double loss_unit(const Schema& schema) {
  return schema.task == TaskKind::kRegression ? schema.label_deviation * schema.label_deviation : 1;
}

}  // namespace

StepLoop::StepLoop(Network& network, const JobOrder& order, Address<JobEvent> observer,
                   message::Generation generation, std::vector<Member> members, std::size_t owners,
                   checkpoint::TrainingProgress progress)
    : network_(network),
      order_(order),
      observer_(std::move(observer)),
      batches_(order.job.train, order.sample_count),
      generation_(generation),
      members_(std::move(members)),
      owners_(owners),
      waits_(members_.size()),
      spent_(members_.size()),
      reported_(members_.size()),
      progress_(progress) {}

void StepLoop::hear(std::uint32_t rank, const Message& message) {
  if (const auto* reduced = std::get_if<message::Reduced>(&message)) {
    const bool in_flight = reduced->step >= progress_.step &&
                           reduced->step - progress_.step <= Lookahead(order_.job.train.staleness).window;
    if (balancer_ && in_flight) reduced_[reduced->step].emplace(rank, *reduced);
  } else if (const auto* beat = std::get_if<message::Heartbeat>(&message)) {
    waits_[rank] = by_rank(beat->wait);
    spent_[rank] = beat->spent;
    if (balancer_) balancer_->hear(rank, beat->pace);
  } else if (const auto* ready = std::get_if<message::Ready>(&message); ready != nullptr && rank == 0) {
    rendezvous_ = ready->rendezvous;
  }
}

message::Wait StepLoop::by_rank(message::Wait wait) const {
  if (wait.what == For::kGradient) {
    const auto later = shares_.upper_bound(wait.step);
    if (later == shares_.begin()) return {};
    const std::vector<LaneSpan>& shares = std::prev(later)->second;
    for (std::uint32_t* end : {&wait.first, &wait.last}) {
      const auto holds_it = [lane = *end](LaneSpan span) { return lane >= span.first && lane < span.end(); };
      *end = static_cast<std::uint32_t>(std::ranges::find_if(shares, holds_it) - shares.begin());
    }
  }
  return std::max(wait.first, wait.last) < members_.size() ? wait : message::Wait{};
}

void StepLoop::begin_training() {
  if (balancer_) return;
  std::vector<bool> computes(owners_);
  for (std::size_t rank = 0; rank < owners_; ++rank) computes[rank] = members_[rank].computes;
  balancer_ =
      std::make_unique<LaneBalancer>(static_cast<std::uint32_t>(order_.job.train.lanes), std::move(computes));
  assign(progress_.step);
}

void StepLoop::assign(std::uint64_t first_step) {
  while (shares_.size() > 1 && std::next(shares_.begin())->first <= progress_.step)
    shares_.erase(shares_.begin());
  const std::vector<LaneSpan>& shares = shares_[first_step] = balancer_->shares();
  const auto counts = Array<std::uint32_t>::allocate(uses_nccl() ? owners_ : 0);
  for (std::size_t rank = 0; rank < counts.size(); ++rank) counts[rank] = shares[rank].count;
  for (std::size_t rank = 0; rank < owners_; ++rank) {
    network_.send(members_[rank].peer, message::Assign{generation_, first_step, shares[rank].first,
                                                       shares[rank].count, counts, rendezvous_});
  }
}

void StepLoop::tick() {
  balance_lanes();
  report_times();
}

void StepLoop::balance_lanes() {
  // No worker has read this step yet, and each hears of the change before the commit that lets it.
  const std::uint64_t first_step = progress_.step + Lookahead(order_.job.train.staleness).loading;
  if (!balancer_ || first_step >= batches_.total_steps() || !balancer_->reconsider()) return;
  assign(first_step);
  event::LanesShared shared{first_step};
  for (std::size_t rank = 0; rank < owners_; ++rank)
    shared.lanes.emplace_back(members_[rank].name, balancer_->shares()[rank].count);
  observer_(std::move(shared));
}

void StepLoop::report_times() {
  unreported_for_ += replication::kHeartbeatEvery;
  if (!balancer_ || unreported_for_ < std::chrono::seconds(1)) return;
  event::StepTimes times;
  for (std::size_t rank = 0; rank < owners_; ++rank) {
    if (spent_[rank].steps <= reported_[rank].steps) return;
    const auto mean = [&](double message::Spent::* part) {
      return (spent_[rank].*part - reported_[rank].*part) /
             static_cast<double>(spent_[rank].steps - reported_[rank].steps);
    };
    using message::Spent;
    times.workers.push_back({members_[rank].name, balancer_->shares()[rank].count, mean(&Spent::data),
                             mean(&Spent::pull), mean(&Spent::compute), mean(&Spent::reduce),
                             mean(&Spent::waiting)});
  }
  reported_ = spent_;
  unreported_for_ = {};
  observer_(std::move(times));
}

bool StepLoop::can_commit() const {
  const auto reports = reduced_.find(progress_.step);
  return reports != reduced_.end() && reports->second.size() == owners_;
}

message::Verdict StepLoop::commit() {
  const std::uint64_t step = progress_.step++;
  const auto reports = reduced_.extract(step);
  const numeric::ExactSum loss = reports.mapped().begin()->second.loss;
  numeric::ExactSum dense_squares;
  numeric::ExactSum table_squares;
  Hash128 fingerprint;
  for (const auto& [rank, reduced] : reports.mapped()) {
    dense_squares += reduced.dense_squares;
    table_squares += reduced.table_squares;
    fingerprint += reduced.fingerprint;
  }
  const StepVerdict judged = judge_step(order_.job, loss, dense_squares, table_squares);

  const double batch_loss = loss.value() * loss_unit(order_.model.schema);
  if (batches_.first_position(step) == 0) {
    progress_.epoch_loss = 0;
    progress_.epoch_samples = 0;
  }
  progress_.skipped_in_a_row = judged.skip ? progress_.skipped_in_a_row + 1 : 0;
  if (!judged.skip) {
    ++progress_.updates;
    progress_.epoch_loss += batch_loss;
    progress_.epoch_samples += batches_.batch_size(step);
  }
  has_committed_ = true;

  // A skipped step updates nothing, and the bits of its NaNs depend on the processor that summed them.
  const bool hashed = has_fingerprint(order_.job, step) && !judged.skip;
  observer_(event::Stepped{progress_, batches_.samples_before(step + 1),
                           batch_loss / static_cast<double>(batches_.batch_size(step)), judged.gradient_norm,
                           judged.skip, hashed ? std::optional(fingerprint) : std::nullopt});
  const message::Verdict verdict{tally_of(progress_), judged.dense_clip, judged.table_clip, judged.skip};
  for (std::size_t rank = 0; rank < owners_; ++rank)
    network_.send(members_[rank].peer, message::Commit{generation_, verdict});
  return verdict;
}

std::optional<Blame> StepLoop::blame_for_waits() const {
  std::vector<std::string> names;
  names.reserve(members_.size());
  for (const Member& member : members_) names.push_back(member.name);
  return blame_for_deadlock(waits_, names);
}

std::string StepLoop::awaited_from(std::uint32_t rank) const {
  return lockstep::awaited_from(rank, waits_, progress_.step);
}

std::uint32_t StepLoop::first_unreported() const {
  const auto reports = reduced_.find(progress_.step);
  std::uint32_t rank = 0;
  while (rank + 1 < owners_ && reports != reduced_.end() && reports->second.contains(rank)) ++rank;
  return rank;
}

}  // namespace lockstep
