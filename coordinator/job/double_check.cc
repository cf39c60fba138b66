#include "coordinator/job/double_check.h"

namespace lockstep {

DoubleCheck::DoubleCheck(std::vector<Owner> owners, std::uint64_t turn, bool coordinator_can_settle, Ask ask)
    : owners_(std::move(owners)), coordinator_can_settle_(coordinator_can_settle), ask_(std::move(ask)) {
  std::map<std::string, std::vector<std::uint32_t>> rings;
  for (std::uint32_t rank = 0; rank < owners_.size(); ++rank) {
    if (owners_[rank].lanes.count > 0) rings[owners_[rank].device].push_back(rank);
  }
  // One that is alone of its kind checks itself, which finds a fault that comes and goes.
  for (const auto& [device, ring] : rings) {
    const std::size_t apart = ring.size() == 1 ? 0 : 1 + turn % (ring.size() - 1);
    for (std::size_t i = 0; i < ring.size(); ++i) this->ask(ring[(i + apart) % ring.size()], ring[i]);
  }
}

void DoubleCheck::ask(std::uint32_t rank, std::uint32_t whose) {
  asked_[rank] = whose;
  ask_(rank, owners_[whose].lanes);
}

// A third is called only when all have answered, so that nobody has two requests at once.
void DoubleCheck::hear(std::uint32_t rank, const Hash128& digest) {
  const auto request = asked_.extract(rank);
  if (request.empty()) return;
  if (dispute_ && is_settling_) return settle(*dispute_, rank, digest);
  if (!dispute_ && digest != owners_[request.mapped()].digest)
    dispute_ = Dispute{request.mapped(), rank, digest};
  if (dispute_ && asked_.empty()) call_a_third(*dispute_);
}

void DoubleCheck::call_a_third(const Dispute& dispute) {
  is_settling_ = true;
  const LaneSpan lanes = owners_[dispute.first].lanes;
  if (dispute.first == dispute.second) {
    finding_ = Finding{{dispute.first}, lanes};
    return;
  }
  const auto coordinator = static_cast<std::uint32_t>(owners_.size());
  for (std::uint32_t third = 0; third < coordinator; ++third) {
    if (owners_[third].computes && third != dispute.first && third != dispute.second)
      return ask(third, dispute.first);
  }
  if (coordinator_can_settle_) return ask(coordinator, dispute.first);
  finding_ = Finding{{dispute.first, dispute.second}, lanes};
}

void DoubleCheck::settle(const Dispute& dispute, std::uint32_t third, const Hash128& digest) {
  const Owner& first = owners_[dispute.first];
  if (digest == first.digest) {
    finding_ = Finding{{dispute.second}, first.lanes, {dispute.first, third}};
  } else if (digest == dispute.second_digest) {
    finding_ = Finding{{dispute.first}, first.lanes, {dispute.second, third}};
  } else {
    finding_ = Finding{{dispute.first, dispute.second}, first.lanes};
  }
}

std::optional<std::uint32_t> DoubleCheck::awaited() const {
  return asked_.empty() ? std::nullopt : std::optional(asked_.begin()->first);
}

}  // namespace lockstep
