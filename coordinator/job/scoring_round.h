#pragma once

#include <functional>
#include <map>
#include <optional>

#include "coordinator/job/job_order.h"
#include "transport/messages/network.h"

namespace lockstep {

// One pass of the workers over held-out samples. Each gets another run of batches as soon as it has answered,
// and the answers are added in the order of the samples, so the metrics do not depend on who measured what.
class ScoringRound {
 public:
  // `request` says all but which samples.
  ScoringRound(Network& network, std::vector<PeerId> workers, const ModelSpec& model, const HeldOut& samples,
               message::Score request);

  void hear(std::uint32_t rank, const message::Scored& scored);

  // The first worker that owes an answer. With none, all the samples have been measured.
  std::optional<std::uint32_t> awaited() const;
  bool awaits(std::uint32_t rank) const { return asked_.contains(rank); }
  // Then this gives the work that is left, which sorts them.
  std::function<evaluation::Metrics()> conclusion();

 private:
  void ask(std::uint32_t rank);

  Network& network_;
  std::vector<PeerId> workers_;
  message::Score request_;  // The next one.
  std::uint64_t samples_;
  std::uint64_t run_;
  std::map<std::uint32_t, std::uint64_t> asked_;        // By rank, the first sample.
  std::map<std::uint64_t, Array<std::uint8_t>> early_;  // By first sample.
  std::uint64_t added_ = 0;
  std::shared_ptr<evaluation::MetricsTally> tally_;
};

}  // namespace lockstep
