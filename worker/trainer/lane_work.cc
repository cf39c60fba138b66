#include "worker/trainer/lane_work.h"

#include <algorithm>

#include "devices/thread_pool.h"
#include "store/gradient.h"

namespace lockstep {
namespace {

// It lets go of the answers' arrays as it copies them.
Array<float> gathered_rows(const Workload& workload, PullAnswers& answers, std::size_t table) {
  std::vector<Array<float>> pieces;
  pieces.reserve(answers.size());
  for (auto& [owner, answer] : answers)
    pieces.push_back(workload.received_from(owner, std::exchange(answer.rows[table], {})));
  return joined(workload.device(), pieces);
}

Array<float> outgoing(const Workload& workload, std::uint32_t owner, const Array<float>& floats) {
  return workload.job.cluster.reduce == Reduce::kSharded ? workload.sent_to(owner, floats)
                                                         : workload.device().download(floats);
}

// Of one subtree. The bits of a NaN depend on the processor, so all that is not finite has one digest.
Hash128 digest_of(const Workload& workload, const Array<float>& dense,
                  const std::vector<message::Push>& pushes) {
  const double loss = pushes[0].loss.value();
  Hash128 digest = hash128(&loss, sizeof loss, pushes[0].first_lane);
  bool is_finite = pushes[0].loss.finite;
  const auto add = [&](const ParameterSlice& gradient) {
    const GradientMeasures measures = measure_gradient(*workload.kernels, workload.layout(), gradient, true);
    digest += measures.fingerprint;
    is_finite = is_finite && measures.dense_squares.finite && measures.table_squares.finite &&
                std::ranges::all_of(measures.group_squares, &numeric::ExactSum::finite);
  };
  add({{{0, dense}}});
  for (const message::Push& push : pushes) {
    const ParameterSlice tables{{}, push.gradient.tables};
    const bool is_on_device = push.owner == workload.rank && workload.job.cluster.reduce == Reduce::kSharded;
    add(is_on_device ? tables : uploaded(workload.device(), tables));
  }
  return is_finite ? digest : Hash128{};
}

// Cuts one subtree's dense gradient into each owner's strips, as the backward pass finishes it from the end.
class StripSender {
 public:
  StripSender(const Workload& workload, std::uint64_t step, LaneSpan lanes) : workload_(workload) {
    for (std::uint32_t owner = 0; owner < workload.placement.owners(); ++owner) {
      pushes_.push_back({workload.generation, step, owner, lanes.first, lanes.count});
      unsent_.push_back(workload.placement.strips(owner).size());
    }
  }

  void send_early(const Array<float>& sum, std::size_t from, const Address<message::Push>& early) {
    // Less than this is not worth a message of its own.
    constexpr std::size_t kFewestFloats = tables::Placement::kStripFloats / 4;
    for (std::uint32_t owner = 0; from > 0 && owner < pushes_.size(); ++owner) {
      const std::vector<tables::Placement::Strip>& strips = workload_.placement.strips(owner);
      std::size_t first = unsent_[owner];
      std::size_t floats = 0;
      for (; first > 0 && strips[first - 1].range.first >= from; --first)
        floats += strips[first - 1].range.size;
      if (floats >= kFewestFloats) early(take(sum, owner, first));
    }
  }

  // These two are by owner.
  std::vector<message::Push> blanks() { return std::move(pushes_); }
  std::vector<message::Push> rest(const Array<float>& sum) {
    for (std::uint32_t owner = 0; owner < pushes_.size(); ++owner) pushes_[owner] = take(sum, owner, 0);
    return std::move(pushes_);
  }

 private:
  message::Push take(const Array<float>& sum, std::uint32_t owner, std::size_t first) {
    message::Push push = pushes_[owner];
    for (std::size_t strip = first; strip < unsent_[owner]; ++strip) {
      const tables::DenseRange range = workload_.placement.strips(owner)[strip].range;
      push.gradient.dense.push_back(
          {range.first, outgoing(workload_, owner, sum.slice(range.first, range.size))});
    }
    unsent_[owner] = first;
    return push;
  }

  const Workload& workload_;
  std::vector<message::Push> pushes_;  // Blank ones.
  std::vector<std::size_t> unsent_;    // By owner: how many of its first strips.
};

}  // namespace

Array<float> gathered_dense(const Workload& workload, PullAnswers& answers) {
  std::vector<DensePiece> pieces;
  for (auto& [owner, answer] : answers) {
    for (std::size_t run = 0; run < answer.dense.size(); ++run) {
      pieces.push_back({workload.placement.runs(owner)[run].first,
                        workload.received_from(owner, std::exchange(answer.dense[run], {}))});
    }
  }
  if (pieces.size() == 1) return pieces[0].values;
  const Array<float> flat = workload.device().allocate<float>(workload.layout().dense_size);
  parallel_for(pieces.size(), [&](std::size_t i) {
    const DensePiece piece = std::move(pieces[i]);
    workload.device().copy(piece.values.bytes(), flat.slice(piece.first, piece.values.size()).bytes());
  });
  return flat;
}

bool has_dense_runs(const Workload& workload, const message::Pulled& answer) {
  return std::ranges::equal(workload.placement.runs(answer.owner), answer.dense, {},
                            &tables::DenseRange::size, &Array<float>::size);
}

message::Wait wait_for_weights(const Workload& workload, std::uint64_t step, const PullAnswers& answers) {
  message::Wait wait{message::Wait::For::kWeights, step, 0,
                     static_cast<std::uint32_t>(workload.placement.owners() - 1)};
  while (answers.contains(wait.first)) ++wait.first;
  while (answers.contains(wait.last)) --wait.last;
  return wait;
}

LaneWork::LaneWork(const Workload& workload, std::uint64_t step, LaneSpan lanes, bool tables_only)
    : step_(step), lanes_(lanes), tables_only_(tables_only) {
  const LaneBatch batch =
      read_lanes(workload.job, *workload.samples, workload.model.mean_weight, step, lanes);
  for (std::size_t rank = 0; rank < workload.programs.size(); ++rank) {
    batches_.emplace_back(batch, workload.model.schema, *workload.graph, workload.devices.device(rank));
  }
  std::vector<Array<std::uint64_t>> ids;
  for (const IdSource& source : workload.layout().sources) {
    ids.push_back(ids_of(batch, source));
    std::vector<std::size_t>& starts = lane_starts_.emplace_back(lanes.count + 1);
    for (std::size_t lane = 0; lane < starts.size(); ++lane) starts[lane] = ids_before(batch, source, lane);
  }
  for (const LaneSpan subtree : subtrees_of(lanes)) subtrees_.push_back(group(workload, ids, subtree));
  groups_ = subtrees_.size() == 1 ? subtrees_[0].groups : group(workload, ids, lanes).groups;
}

LaneWork::Subtree LaneWork::group(const Workload& workload, std::span<const Array<std::uint64_t>> ids,
                                  LaneSpan lanes) const {
  Subtree subtree{lanes};
  for (const Array<std::uint64_t>& of_source : ids) {
    const std::vector<std::size_t>& starts = lane_starts_[subtree.groups.size()];
    const std::size_t first = starts[lanes.first - lanes_.first];
    std::vector<tables::LaneRun> runs;
    for (std::uint32_t lane = lanes.first; lane < lanes.end(); ++lane)
      runs.push_back({starts[lane + 1 - lanes_.first] - first, static_cast<std::uint16_t>(lane)});
    subtree.groups.push_back(tables::group_ids(of_source.slice(first, runs.back().end).span(), runs,
                                               workload.placement, *workload.kernels));
  }
  return subtree;
}

message::Pull LaneWork::pull_from(const Workload& workload, std::uint32_t owner) const {
  message::Pull pull{workload.generation, step_, workload.rank, {}, tables_only_};
  for (const TableSpec& table : workload.layout().tables)
    pull.ids.push_back(groups_[table.source].ids_of(owner));
  return pull;
}

bool LaneWork::fits(const Workload& workload, const message::Pulled& answer) const {
  return answer.owner < workload.placement.owners() && (tables_only_ || has_dense_runs(workload, answer)) &&
         std::ranges::equal(
             workload.layout().tables, answer.rows,
             [&](const TableSpec& table, const Array<float>& rows) {
               return rows.size() == groups_[table.source].count_of(answer.owner) * table.width;
             });
}

LaneWork::Outcome LaneWork::compute(const Workload& workload, PullAnswers answers, Array<float> dense,
                                    const Address<message::Push>& early) const {
  std::vector<MeshStep::Table> tables;
  for (const TableSpec& table : workload.layout().tables) {
    tables.push_back({gathered_rows(workload, answers, tables.size()), groups_[table.source].index,
                      table.width, lane_starts_[table.source]});
  }
  if (!tables_only_) dense = gathered_dense(workload, answers);
  const MeshStep mesh(workload, step_, lanes_, batches_, std::move(tables), dense);

  Outcome outcome{.sums = std::vector<Array<float>>(tables_only_ ? subtrees_.size() : 0)};
  std::vector<std::vector<message::Push>> by_subtree(subtrees_.size());
  const bool is_checked = is_double_checked(workload.job, step_);
  std::vector<Hash128> digests(subtrees_.size());
  const auto run_subtree = [&](std::size_t i) {
    const LaneSpan lanes = subtrees_[i].lanes;
    StripSender sender(workload, step_, lanes);
    Program::Finished finished;
    if (workload.placement.owners() > 1 && !tables_only_ && !is_checked)
      finished = [&](const Array<float>& sum, std::size_t from) { sender.send_early(sum, from, early); };
    const Array<float> sum = mesh.gradient(lanes, finished);
    if (tables_only_) outcome.sums[i] = sum;
    by_subtree[i] = tables_only_ ? sender.blanks() : sender.rest(sum);
    add_tables_and_loss(workload, subtrees_[i], mesh, by_subtree[i]);
    if (is_checked) digests[i] = digest_of(workload, sum, by_subtree[i]);
  };
  if (workload.kernels->has_one_stream()) {
    for (std::size_t i = 0; i < subtrees_.size(); ++i) run_subtree(i);
  } else {
    parallel_for(subtrees_.size(), run_subtree);
  }
  for (const Hash128& digest : digests) outcome.digest += digest;
  for (std::vector<message::Push>& some : by_subtree)
    std::ranges::move(some, std::back_inserter(outcome.pushes));
  return outcome;
}

void LaneWork::add_tables_and_loss(const Workload& workload, const Subtree& subtree, const MeshStep& results,
                                   std::vector<message::Push>& pushes) const {
  const std::vector<TableSpec>& tables = workload.layout().tables;
  std::vector<Array<float>> sums;
  std::vector<Array<std::uint32_t>> counts;  // By source.
  for (const tables::IdGroups& groups : subtree.groups) {
    if (workload.job.tables.min_count > 1) counts.push_back(groups.sum_counts(workload.device()));
  }
  for (const TableSpec& table : tables) {
    const float* gradients = results.id_gradients(sums.size(), subtree.lanes).data();
    sums.push_back(subtree.groups[table.source].sum_rows(*workload.kernels, gradients, table.width));
    // Its ids still get their rows.
    if (table.is_frozen) workload.device().zero(sums.back().bytes());
  }
  numeric::ExactSum loss;
  loss.add(workload.device().download(results.losses(subtree.lanes)).span());

  for (message::Push& push : pushes) {
    push.last = true;
    push.loss = loss;
    for (std::size_t t = 0; t < tables.size(); ++t) {
      const tables::IdGroups& groups = subtree.groups[tables[t].source];
      const Array<float> rows = sums[t].slice(groups.owner_starts[push.owner] * tables[t].width,
                                              groups.count_of(push.owner) * tables[t].width);
      push.gradient.tables.push_back({groups.ids_of(push.owner), outgoing(workload, push.owner, rows)});
      if (counts.empty()) continue;
      push.gradient.tables.back().counts =
          counts[tables[t].source].slice(groups.owner_starts[push.owner], groups.count_of(push.owner));
    }
  }
}

}  // namespace lockstep
