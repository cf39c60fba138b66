#include "worker/trainer/lane_work.h"

#include <algorithm>

#include "devices/thread_pool.h"
#include "ops/primitives/matrices.h"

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

// A frozen table's are zeros, so that its ids still get their rows.
Array<float> row_gradients(const Workload& workload, const MeshStep& results, LaneSpan lanes,
                           std::size_t table, const tables::IdPositions& ids) {
  const TableSpec& spec = workload.layout().tables[table];
  Array<float> sums = ids.sum_rows(*workload.kernels, results.id_gradients(table, lanes).data(), spec.width);
  if (spec.is_frozen)
    ir::clear(*workload.kernels, packed_matrix(sums.data(), sums.size() / spec.width, spec.width));
  return sums;
}

LaneWork::Outcome outcome_of(std::span<SubtreeSender> senders, std::vector<Array<float>> sums) {
  LaneWork::Outcome outcome{.sums = std::move(sums)};
  for (SubtreeSender& sender : senders) {
    outcome.digest += sender.digest();
    std::ranges::move(sender.last(), std::back_inserter(outcome.pushes));
  }
  return outcome;
}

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

LaneWork::LaneWork(const Workload& workload, std::uint64_t step, LaneSpan lanes, Route route)
    : step_(step), lanes_(lanes), tables_only_(route == Route::kTablesOnly || workload.graph->streams) {
  const LaneBatch batch =
      read_lanes(workload.job, workload.batches, *workload.samples.at(workload.batches.segment_of(step)),
                 workload.model.mean_weight, step, lanes);
  for (std::size_t rank = 0; rank < workload.programs.size(); ++rank) {
    batches_.emplace_back(batch, workload.model.schema, *workload.graph, workload.devices.device(rank));
  }
  std::vector<Array<std::uint64_t>> ids;
  for (const IdSource& source : workload.layout().sources) {
    ids.push_back(ids_of(batch, source));
    std::vector<std::size_t>& starts = lane_starts_.emplace_back(lanes.count + 1);
    for (std::size_t lane = 0; lane < starts.size(); ++lane) starts[lane] = ids_before(batch, source, lane);
  }
  if (route == Route::kResident) {
    for (std::size_t source = 0; source < ids.size(); ++source) {
      uploaded_.push_back(
          {workload.device().upload(ids[source]),
           workload.device().upload(Array<tables::LaneRun>::copy_of(runs_of(source, lanes)))});
    }
    groups_.assign(ids.size(), {{}, {}, {0, 0}});
    return;
  }
  for (const LaneSpan subtree : subtrees_of(lanes)) subtrees_.push_back(group(workload, ids, subtree));
  groups_ = subtrees_.size() == 1 ? subtrees_[0].groups : group(workload, ids, lanes).groups;
}

std::vector<tables::LaneRun> LaneWork::runs_of(std::size_t source, LaneSpan lanes) const {
  const std::span starts = std::span(lane_starts_[source]).subspan(lanes.first - lanes_.first);
  std::vector<tables::LaneRun> runs(lanes.count);
  for (std::uint32_t i = 0; i < lanes.count; ++i)
    runs[i] = {starts[i + 1] - starts[0], static_cast<std::uint16_t>(lanes.first + i)};
  return runs;
}

LaneWork::Subtree LaneWork::group(const Workload& workload, std::span<const Array<std::uint64_t>> ids,
                                  LaneSpan lanes) const {
  Subtree subtree{lanes};
  for (const Array<std::uint64_t>& of_source : ids) {
    const std::size_t first = lane_starts_[subtree.groups.size()][lanes.first - lanes_.first];
    const std::vector<tables::LaneRun> runs = runs_of(subtree.groups.size(), lanes);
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

MeshStep LaneWork::spread(const Workload& workload, PullAnswers answers, Array<float> dense) const {
  std::vector<MeshStep::Table> tables;
  for (const TableSpec& table : workload.layout().tables) {
    tables.push_back({gathered_rows(workload, answers, tables.size()), groups_[table.source].index,
                      table.width, lane_starts_[table.source]});
  }
  if (!tables_only_) dense = gathered_dense(workload, answers);
  return {workload, step_, lanes_, batches_, std::move(tables), dense};
}

std::vector<SubtreeSender> LaneWork::senders(const Workload& workload,
                                             const Address<message::Push>& early) const {
  std::vector<SubtreeSender> all;
  all.reserve(subtrees_.size());
  for (const Subtree& subtree : subtrees_) all.emplace_back(workload, step_, subtree.lanes, early);
  return all;
}

LaneWork::Outcome LaneWork::compute(const Workload& workload, PullAnswers answers, Array<float> dense,
                                    const Address<message::Push>& early) const {
  const MeshStep mesh = spread(workload, std::move(answers), std::move(dense));
  std::vector<SubtreeSender> all = senders(workload, early);
  std::vector<Array<float>> sums(tables_only_ ? subtrees_.size() : 0);
  const auto run_subtree = [&](std::size_t i) {
    SubtreeSender& sender = all[i];
    Program::Finished finished;
    if (workload.placement.owners() > 1 && !tables_only_ && !sender.is_checked())
      finished = [&](const Array<float>& sum, std::size_t from) { sender.send_early(sum, from); };
    const Array<float> sum = mesh.gradient(subtrees_[i].lanes, finished);
    tables_only_ ? sender.note({{{0, sums[i] = sum}}}) : sender.keep_rest(sum);
    add_tables_and_loss(workload, subtrees_[i], mesh, sender);
  };
  workload.kernels->for_each(subtrees_.size(), run_subtree);
  return outcome_of(all, std::move(sums));
}

LaneWork::Outcome LaneWork::compute_resident(const Workload& workload, PullAnswers answers,
                                             ShardState& state) const {
  const Shard& shard = *state.shard();
  Kernels& kernels = *workload.kernels;
  const std::vector<TableSpec>& specs = workload.layout().tables;
  std::vector<tables::ResidentIds> by_source;
  by_source.reserve(uploaded_.size());
  for (const auto& [ids, runs] : uploaded_) by_source.push_back(tables::sort_ids(ids, runs, kernels));
  ResidentGradient gradient;
  std::vector<MeshStep::Table> tables;
  for (const TableSpec& table : specs) {
    const tables::ResidentIds& ids = gradient.ids.emplace_back(by_source[table.source]);
    tables.push_back({shard.rows(tables.size(), ids), ids.index, table.width, lane_starts_[table.source]});
  }
  const MeshStep mesh(workload, step_, lanes_, batches_, std::move(tables),
                      gathered_dense(workload, answers));
  gradient.floats.dense = {{0, mesh.gradient(lanes_, {})}};
  for (std::size_t t = 0; t < specs.size(); ++t)
    gradient.floats.tables.push_back({{}, row_gradients(workload, mesh, lanes_, t, gradient.ids[t])});

  const GradientMeasures measures = shard.measure(gradient, mesh.losses(lanes_));
  state.hold(step_, std::move(gradient));
  return {.digest = digest_of(measures, lanes_.first), .report = report_of(workload, step_, measures)};
}

StreamedWork LaneWork::streamed(const std::shared_ptr<const Workload>& workload, PullAnswers answers,
                                const Address<message::Push>& early, Address<Outcome> done) const {
  struct Progress {
    std::shared_ptr<const Workload> workload;
    std::shared_ptr<const LaneWork> work;
    PullAnswers answers;
    std::vector<SubtreeSender> senders;
    std::vector<std::pair<std::size_t, LaneSpan>> rounds;  // With their subtrees' numbers.
    std::unique_ptr<MeshStep> mesh;
  };
  const auto progress =
      std::make_shared<Progress>(workload, shared_from_this(), std::move(answers), senders(*workload, early));
  for (std::size_t i = 0; i < subtrees_.size(); ++i) {
    const LaneSpan lanes = subtrees_[i].lanes;
    const std::uint32_t each = std::min(lanes.count, workload->round_lanes);
    for (std::uint32_t first = lanes.first; first < lanes.end(); first += each)
      progress->rounds.push_back({i, {first, each}});
  }
  const auto run = [progress](std::size_t round, const Leg& leg, std::span<const Array<float>> weights) {
    Progress& own = *progress;
    if (!own.mesh)
      own.mesh = std::make_unique<MeshStep>(own.work->spread(*own.workload, std::move(own.answers), {}));
    const auto [subtree, lanes] = own.rounds[round];
    own.senders[subtree].send_parameters(lanes, own.mesh->run_leg(lanes, leg, weights));
  };
  const auto finish = [progress, done = std::move(done)] {
    Progress& own = *progress;
    for (std::size_t i = 0; i < own.senders.size(); ++i)
      add_tables_and_loss(*own.workload, own.work->subtrees_[i], *own.mesh, own.senders[i]);
    done(outcome_of(own.senders, {}));
  };
  return {{workload->generation, step_, workload->rank},
          workload->programs[0],
          progress->rounds.size(),
          run,
          finish};
}

void LaneWork::add_tables_and_loss(const Workload& workload, const Subtree& subtree, const MeshStep& results,
                                   SubtreeSender& sender) {
  const std::vector<TableSpec>& tables = workload.layout().tables;
  std::vector<Array<float>> sums;
  sums.reserve(tables.size());
  std::vector<Array<std::uint32_t>> counts;  // By source.
  for (const tables::IdGroups& groups : subtree.groups) {
    if (workload.job.tables.counts_ids()) counts.push_back(groups.sum_counts(workload.device()));
  }
  for (const TableSpec& table : tables) {
    sums.push_back(
        row_gradients(workload, results, subtree.lanes, sums.size(), subtree.groups[table.source]));
  }
  numeric::ExactSum loss;
  loss.add(workload.device().download(results.losses(subtree.lanes)).span());

  for (message::Push& push : sender.last()) {
    push.last = true;
    push.loss = loss;
    for (std::size_t t = 0; t < tables.size(); ++t) {
      const tables::IdGroups& groups = subtree.groups[tables[t].source];
      const Array<float> rows = sums[t].slice(groups.owner_starts[push.owner] * tables[t].width,
                                              groups.count_of(push.owner) * tables[t].width);
      push.gradient.tables.push_back({groups.ids_of(push.owner), sender.outgoing(push.owner, rows)});
      if (counts.empty()) continue;
      push.gradient.tables.back().counts =
          counts[tables[t].source].slice(groups.owner_starts[push.owner], groups.count_of(push.owner));
    }
  }
}

}  // namespace lockstep
