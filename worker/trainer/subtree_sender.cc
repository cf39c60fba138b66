#include "worker/trainer/subtree_sender.h"

#include <algorithm>

namespace lockstep {

using tables::Placement;

SubtreeSender::SubtreeSender(const Workload& workload, std::uint64_t step, LaneSpan lanes,
                             Address<message::Push> early)
    : workload_(workload), early_(std::move(early)), is_checked_(is_double_checked(workload.job, step)) {
  for (std::uint32_t owner = 0; owner < workload.placement.owners(); ++owner) {
    last_.push_back({workload.generation, step, owner, lanes.first, lanes.count});
    unsent_.push_back(workload.placement.strips(owner).size());
  }
}

Array<float> SubtreeSender::outgoing(std::uint32_t owner, const Array<float>& floats) const {
  return workload_.job.cluster.reduce == Reduce::kSharded ? workload_.sent_to(owner, floats)
                                                          : workload_.device().download(floats);
}

std::vector<DensePiece> SubtreeSender::take_strips(const Array<float>& sum, std::uint32_t owner,
                                                   std::size_t first) {
  std::vector<DensePiece> strips;
  for (std::size_t strip = first; strip < unsent_[owner]; ++strip) {
    const tables::DenseRange range = workload_.placement.strips(owner)[strip].range;
    strips.push_back({range.first, outgoing(owner, sum.slice(range.first, range.size))});
  }
  unsent_[owner] = first;
  return strips;
}

void SubtreeSender::send_early(const Array<float>& sum, std::size_t from) {
  // Less than this is not worth a message of its own.
  constexpr std::size_t kFewestFloats = Placement::kStripFloats / 4;
  for (std::uint32_t owner = 0; from > 0 && owner < last_.size(); ++owner) {
    const std::vector<Placement::Strip>& strips = workload_.placement.strips(owner);
    std::size_t first = unsent_[owner];
    std::size_t floats = 0;
    for (; first > 0 && strips[first - 1].range.first >= from; --first)
      floats += strips[first - 1].range.size;
    if (floats < kFewestFloats) continue;
    message::Push push = last_[owner];
    push.gradient.dense = take_strips(sum, owner, first);
    early_(std::move(push));
  }
}

void SubtreeSender::keep_rest(const Array<float>& sum) {
  note({{{0, sum}}});
  for (message::Push& push : last_) push.gradient.dense = take_strips(sum, push.owner, 0);
}

// A push ends once it has a strip's worth, so that its owner can add it and let it go.
void SubtreeSender::send_parameters(LaneSpan round, std::span<const DensePiece> sums) {
  note({{sums.begin(), sums.end()}});
  for (std::uint32_t owner = 0; early_ && owner < last_.size(); ++owner) {
    const message::Push blank{workload_.generation, last_[owner].step, owner, round.first, round.count};
    const std::vector<Placement::Strip>& strips = workload_.placement.strips(owner);
    message::Push push = blank;
    std::size_t floats = 0;
    for (const auto& [first, values] : sums) {
      auto strip = std::ranges::lower_bound(strips, first, {},
                                            [](const Placement::Strip& each) { return each.range.first; });
      for (; strip != strips.end() && strip->range.first < first + values.size(); ++strip) {
        const tables::DenseRange range = strip->range;
        push.gradient.dense.push_back(
            {range.first, outgoing(owner, values.slice(range.first - first, range.size))});
        floats += range.size;
        if (floats < Placement::kStripFloats) continue;
        early_(std::exchange(push, blank));
        floats = 0;
      }
    }
    if (floats > 0) early_(std::move(push));
  }
}

void SubtreeSender::note(const ParameterSlice& gradient) {
  if (!is_checked_) return;
  measures_ += measure_gradient(*workload_.kernels, workload_.layout(), gradient);
}

Hash128 SubtreeSender::digest() {
  if (!is_checked_) return {};
  for (const message::Push& push : last_) {
    const ParameterSlice tables{{}, push.gradient.tables};
    const bool is_on_device =
        push.owner == workload_.rank && workload_.job.cluster.reduce == Reduce::kSharded;
    note(is_on_device ? tables : uploaded(workload_.device(), tables));
  }
  measures_.loss = last_[0].loss;
  return digest_of(measures_, last_[0].first_lane);
}

// The bits of a NaN depend on the processor, so all that is not finite has one digest.
Hash128 digest_of(const GradientMeasures& measures, std::uint32_t first_lane) {
  if (!measures.loss.finite || !measures.dense_squares.finite || !measures.table_squares.finite ||
      !std::ranges::all_of(measures.group_squares, &numeric::ExactSum::finite))
    return {};
  const double loss = measures.loss.value();
  Hash128 digest = measures.fingerprint;
  return digest += hash128(&loss, sizeof loss, first_lane);
}

}  // namespace lockstep
