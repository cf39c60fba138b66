#include "coordinator/job/scoring_round.h"

#include <algorithm>

#include "base/units.h"
#include "data/rows/packing.h"
#include "worker/scoring/scorer.h"

namespace lockstep {
namespace {

// Whole batches: enough to keep a worker's threads busy, and few enough that all workers end together.
std::uint64_t samples_in_a_run(const ModelSpec& model, std::uint64_t samples, std::size_t workers) {
  constexpr std::uint64_t kMostBatches = 32;
  const std::size_t rows = evaluation::scoring_rows(*model.graph(0), model.schema);
  return rows * std::min(ceil_div(samples, rows * workers), kMostBatches);
}

}  // namespace

ScoringRound::ScoringRound(Network& network, std::vector<PeerId> workers, const ModelSpec& model,
                           const HeldOut& samples, message::Score request)
    : network_(network),
      workers_(std::move(workers)),
      request_(std::move(request)),
      samples_(samples.count),
      run_(samples_in_a_run(model, samples.count, workers_.size())),
      tally_(
          std::make_shared<evaluation::MetricsTally>(evaluation::tally_for(model, samples.from_training))) {
  request_.samples = samples.samples;
  request_.from_training = samples.from_training;
  for (std::uint32_t rank = 0; rank < workers_.size(); ++rank) ask(rank);
}

void ScoringRound::ask(std::uint32_t rank) {
  request_.count = std::min(run_, samples_ - request_.first);
  if (request_.count == 0) return;
  network_.send(workers_[rank], request_);
  asked_[rank] = std::exchange(request_.first, request_.first + request_.count);
}

void ScoringRound::hear(std::uint32_t rank, const message::Scored& scored) {
  const auto asked = asked_.find(rank);
  if (asked == asked_.end() || asked->second != scored.first || scored.step != request_.step) return;
  asked_.erase(asked);
  ask(rank);
  early_.emplace(scored.first, scored.sums);
  for (; early_.contains(added_); added_ += run_) {
    std::vector<evaluation::BatchSums> batches;
    data::rows::unpack(early_.extract(added_).mapped().bytes().text(), batches);
    for (const evaluation::BatchSums& sums : batches) tally_->add(sums);
  }
}

std::optional<std::uint32_t> ScoringRound::awaited() const {
  return asked_.empty() ? std::nullopt : std::optional(asked_.begin()->first);
}

std::function<evaluation::Metrics()> ScoringRound::conclusion() {
  return [tally = tally_] { return tally->finish(); };
}

}  // namespace lockstep
