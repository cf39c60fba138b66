#include "coordinator/job/step_loop.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "coordinator/job/step_rules.h"
#include "replication/failure_detector.h"
#include "store/gradient.h"
#include "worker/trainer/workload.h"

namespace lockstep {
namespace {

using For = message::Wait::For;

// Losses are reported in the label's own unit, though a lone regression trains on standardised ones.
double loss_unit(const Schema& schema) {
  return schema.tasks.size() == 1 && schema.task().kind == TaskKind::kRegression
             ? schema.task().deviation * schema.task().deviation
             : 1;
}

}  // namespace

StepLoop::StepLoop(Network& network, const JobOrder& order, Address<JobEvent> observer,
                   message::Generation generation, std::vector<Member> members, std::size_t owners,
                   checkpoint::TrainingProgress progress, Address<message::Recompute> referee,
                   std::vector<Segment> segments)
    : network_(network),
      order_(order),
      observer_(std::move(observer)),
      batches_(order.job.train, order.sample_count, std::move(segments)),
      generation_(generation),
      members_(std::move(members)),
      owners_(owners),
      waits_(members_.size()),
      spent_(members_.size()),
      reported_(members_.size()),
      progress_(progress),
      referee_(std::move(referee)) {}

bool StepLoop::is_in_flight(std::uint64_t step) const {
  return balancer_ && step >= progress_.step &&
         step - progress_.step <= Lookahead(order_.job.train.staleness).window;
}

void StepLoop::hear(std::uint32_t rank, const Message& message) {
  if (const auto* reduced = std::get_if<message::Reduced>(&message)) {
    if (is_in_flight(reduced->step)) reduced_[reduced->step].emplace(rank, *reduced);
    check_if_due();
  } else if (const auto* own = std::get_if<message::Digest>(&message)) {
    if (is_in_flight(own->step)) digests_[own->step].emplace(rank, own->digest);
  } else if (const auto* again = std::get_if<message::Recomputed>(&message)) {
    if (check_ && again->step == progress_.step) check_->hear(rank, again->digest);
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
  if (!balancer_ || first_step >= batches_.ready_steps() || !balancer_->reconsider()) return;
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

bool StepLoop::is_reduced() const {
  const auto reports = reduced_.find(progress_.step);
  return reports != reduced_.end() && reports->second.size() == owners_;
}

// A worker sends its digest before its own report, so all are here. And by now every owner can serve the
// step's weights at once, and no exchange over NCCL is under way.
void StepLoop::check_if_due() {
  const std::uint64_t step = progress_.step;
  if (check_ || !is_double_checked(order_.job, step) || !is_reduced()) return;
  const std::vector<LaneSpan>& shares = std::prev(shares_.upper_bound(step))->second;
  std::vector<DoubleCheck::Owner> owners;
  owners.reserve(owners_);
  for (std::uint32_t rank = 0; rank < owners_; ++rank)
    owners.push_back({members_[rank].device, members_[rank].computes, shares[rank], digests_[step][rank]});
  check_.emplace(std::move(owners), double_checks_in(order_.job, step),
                 order_.job.train.precision == Precision::kFp32,
                 [this, step](std::uint32_t rank, LaneSpan lanes) {
                   const message::Recompute request{generation_, step, lanes.first, lanes.count};
                   rank == owners_ ? referee_(request) : network_.send(members_[rank].peer, request);
                 });
}

std::optional<StepLoop::Conviction> StepLoop::conviction() const {
  const std::optional<DoubleCheck::Finding> finding = check_ ? check_->finding() : std::nullopt;
  if (!finding) return std::nullopt;
  const auto names_of = [&](const std::vector<std::uint32_t>& ranks) {
    return fmt::format("{} and {}", members_[ranks[0]].name,
                       ranks[1] == owners_ ? "the coordinator" : members_[ranks[1]].name);
  };
  const LaneSpan lanes = finding->lanes;
  const std::string work =
      lanes.count == 1
          ? fmt::format("lane {} of step {}", lanes.first, progress_.step + 1)
          : fmt::format("lanes {} to {} of step {}", lanes.first, lanes.end() - 1, progress_.step + 1);
  Conviction conviction{.cause =
                            fmt::format("it is faulty: it computed {} twice, with different results", work)};
  if (!finding->witnesses.empty()) {
    conviction.cause = fmt::format("it is faulty: its result for {} is not the one that {} agree on", work,
                                   names_of(finding->witnesses));
  } else if (finding->culprits.size() > 1) {
    conviction.cause =
        fmt::format("it may be faulty: {} have different results for {}, and no third agrees with either",
                    names_of(finding->culprits), work);
  }
  for (const std::uint32_t rank : finding->culprits) conviction.culprits.push_back(members_[rank].peer);
  return conviction;
}

bool StepLoop::can_commit() const {
  return is_reduced() && (!is_double_checked(order_.job, progress_.step) || (check_ && check_->has_passed()));
}

message::Verdict StepLoop::commit(std::uint32_t plateaus) {
  const std::uint64_t step = progress_.step++;
  const auto reports = reduced_.extract(step);
  digests_.erase(step);
  check_.reset();
  const numeric::ExactSum loss = reports.mapped().begin()->second.loss;
  GradientMeasures sum;
  for (const auto& [rank, reduced] : reports.mapped())
    sum += {reduced.dense_squares, reduced.table_squares, reduced.fingerprint, reduced.group_squares};
  const StepVerdict judged =
      judge_step(order_.job, loss, sum.dense_squares, sum.table_squares, sum.group_squares);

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
  const std::optional<Hash128> hash = judged.skip ? std::nullopt : std::optional(sum.fingerprint);
  std::optional<double> progressive_loss;
  if (order_.feed && batches_.ends_an_epoch(step) && progress_.epoch_samples > 0)
    progressive_loss = progress_.epoch_loss / static_cast<double>(progress_.epoch_samples);
  observer_(event::Stepped{progress_, batches_.samples_before(step + 1),
                           batch_loss / static_cast<double>(batches_.batch_size(step)), judged.gradient_norm,
                           judged.skip, hash, progressive_loss});
  const message::Verdict verdict{tally_of(progress_), judged.dense_clip,  judged.table_clip,
                                 judged.skip,         judged.group_clips, plateaus};
  for (std::size_t rank = 0; rank < owners_; ++rank)
    network_.send(members_[rank].peer, message::Commit{generation_, verdict});
  check_if_due();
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
  if (const std::optional<std::uint32_t> checker = check_ ? check_->awaited() : std::nullopt;
      checker && *checker < owners_)
    return *checker;
  const auto reports = reduced_.find(progress_.step);
  std::uint32_t rank = 0;
  while (rank + 1 < owners_ && reports != reduced_.end() && reports->second.contains(rank)) ++rank;
  return rank;
}

}  // namespace lockstep
