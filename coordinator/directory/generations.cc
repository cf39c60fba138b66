// The part of Directory that leads from one generation to the next: fence, settle, fill, record and start. A
// fault on the way begins it again. Nothing is dropped until the roster says that others have it.

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "coordinator/directory/directory.h"
#include "replication/placing.h"
#include "worker/shard_server/saves.h"

namespace lockstep::servers {
namespace {

// For a server that has only lost its connection, before its slots are given up.
constexpr std::uint64_t kGraceTicks = 8;
constexpr std::uint64_t kTicksAfterSetback = 2;
constexpr unsigned kSetbacksOfANewcomer = 3;

}  // namespace

void Directory::advance() {
  if (disk_busy_) return;
  if (restarted_) {
    const auto is_back = [&](std::uint64_t instance) {
      return std::ranges::any_of(members_,
                                 [&](const auto& each) { return each.second.enrol.instance == instance; });
    };
    if (ticks_ <= kSilentTicks && !std::ranges::all_of(roster_.instances, is_back)) return;
    restarted_ = false;
  }
  if (faulted_ || (resized_ && phase_ == Phase::kAtRest)) {
    if (ticks_ >= not_before_) fence();
    return;
  }
  if (phase_ == Phase::kAtRest || phase_ == Phase::kSaving) answer_what_is_ready();
  if (phase_ == Phase::kSaving && writing_.empty()) end_save();
  if (phase_ == Phase::kAtRest) take_wish();
}

void Directory::begin_phase(Phase phase) {
  phase_ = phase;
  phase_began_ = ticks_;
  ++order_;
  awaited_.clear();
  if (phase != Phase::kAtRest && phase != Phase::kSaving) awaited_.insert(ranks_.begin(), ranks_.end());
}

void Directory::fence() {
  if (phase_ == Phase::kAdding) defer_wish();
  faulted_ = resized_ = false;
  ++generation_;
  reaches_.clear();
  reports_.clear();
  writing_.clear();
  ranks_.clear();
  for (const auto& [peer, member] : members_) ranks_.push_back(peer);
  const auto leaving =
      std::ranges::stable_partition(ranks_, [&](PeerId peer) { return !members_.at(peer).leaving; });
  staying_ = ranks_.size() - leaving.size();
  begin_phase(Phase::kFencing);
  for (const PeerId peer : ranks_) send(network_, peer, Fence{generation_}, order_);
  if (ranks_.empty()) settle();
}

void Directory::hear_answer(Asker asker, const Answer& said) {
  if (faulted_ || asker.id != order_ || awaited_.erase(asker.peer) == 0) return;
  if (said.trouble) return set_back(asker.peer, said.trouble);
  if (phase_ == Phase::kFencing &&
      std::ranges::count(roster_.instances, members_.at(asker.peer).enrol.instance) > 0)
    reports_[asker.peer] = unpacked<Holdings>(said.details);
  if (!awaited_.empty()) return;
  if (phase_ == Phase::kAdding) return record_added();
  if (phase_ == Phase::kFencing) return settle();
  if (phase_ == Phase::kSettling) return fill();
  if (phase_ == Phase::kStarting) return finish();
  Roster roster{generation_, {}, fill_.view.tensors};
  for (std::size_t rank = 0; rank < staying_; ++rank)
    roster.instances.push_back(members_.at(ranks_[rank]).enrol.instance);
  record(std::move(roster), [this] { start(); });
}

void Directory::settle() {
  std::vector<Holdings> reports;
  reports.reserve(ranks_.size());
  for (const PeerId peer : ranks_) reports.push_back(reports_[peer]);
  settlement_ = find_settlement(roster_.tensors, reports);
  SlotSet held;
  for (const SlotSet& keep : settlement_.keep) held |= keep;
  fill_ = {};
  plan_tensors(held.all());
  if (staying_ == 0 || (!held.all() && fill_.loaded.size() < fill_.view.tensors.size())) return strand();
  begin_phase(Phase::kSettling);
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank)
    send(network_, ranks_[rank], Settle{settlement_.steps, as_list(settlement_.keep[rank])}, order_);
}

// Nothing can be served. The servers stay fenced, with all that they have, in case a lost one returns.
void Directory::strand() {
  for (std::size_t rank = staying_; rank < ranks_.size(); ++rank) {
    last_loss_ = fmt::format("server {} was stopped", members_.at(ranks_[rank]).enrol.name);
    dismiss(ranks_[rank], "");
  }
  ranks_.resize(staying_);
  begin_phase(Phase::kAtRest);
  if (!roster_.tensors.empty() && ticks_ < lost_at_ + kGraceTicks) {
    faulted_ = true;
    not_before_ = ticks_ + 1;
    return;
  }
  View view{.generation = generation_, .tensors = roster_.tensors};
  if (!view.tensors.empty()) {
    view.loss =
        fmt::format("part of every tensor is gone, since {}; load a save, or drop them all", last_loss_);
    if (view.loss != view_.loss) settings_.log("error: " + view.loss);
  }
  publish(std::move(view));
  defer_wish();
}

void Directory::fill() {
  std::vector<Holder> holders;
  std::uint32_t replicas = 1;
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    const Enrol& enrol = members_.at(ranks_[rank]).enrol;
    const SlotSet& keep = settlement_.keep[rank];
    holders.push_back({enrol.host, keep, keep & as_set(reports_[ranks_[rank]].owned)});
    fill_.source_addresses.push_back(enrol.address);
    if (rank >= staying_) continue;
    fill_.view.names.push_back(enrol.name);
    fill_.view.addresses.push_back(enrol.address);
    replicas = std::max(replicas, enrol.replicas);
  }
  Placing placing = place_evenly(holders, staying_, replicas);
  fill_.view.generation = generation_;
  fill_.view.owners = std::move(placing.owners);
  fill_.view.copies = std::move(placing.copies);
  fill_.sources = std::move(placing.sources);
  begin_phase(Phase::kFilling);
  for (std::uint32_t rank = 0; rank < ranks_.size(); ++rank) {
    fill_.rank = rank;
    send(network_, ranks_[rank], fill_, order_);
  }
}

void Directory::start() {
  if (faulted_) return;
  for (std::size_t rank = staying_; rank < ranks_.size(); ++rank) dismiss(ranks_[rank], "");
  ranks_.resize(staying_);
  for (const Fill::Loaded& loaded : fill_.loaded) settlement_.steps[loaded.id] = loaded.step;
  Serve serve;
  if (wish_ && wish_->change.kind == Change::Kind::kSave) {
    wish_->catalogue = {draft_name(runtime().random())};
    for (const Listed& listed : roster_.tensors)
      wish_->catalogue.tensors.push_back(
          {listed.spec, settlement_.steps.at(listed.id), std::vector<SavedFile>(staying_)});
    serve.folder = wish_->change.folder + "/" + wish_->catalogue.folder;
    writing_.insert(ranks_.begin(), ranks_.end());
    save_trouble_ = {};
  }
  begin_phase(Phase::kStarting);
  for (const PeerId peer : ranks_) send(network_, peer, serve, order_);
}

void Directory::finish() {
  setbacks_ = 0;
  for (const Listed& listed : roster_.tensors) {
    for (const PeerId peer : ranks_) reaches_[listed.id][peer] = settlement_.steps.at(listed.id);
  }
  if (fill_.view.names != view_.names)
    settings_.log(fmt::format("the tensors are on {}", counted(staying_, "server")));
  publish(fill_.view);
  const bool saving = wish_ && wish_->change.kind == Change::Kind::kSave;
  begin_phase(saving ? Phase::kSaving : Phase::kAtRest);
  if (!saving) grant();
}

void Directory::publish(View view) {
  view_ = std::move(view);
  for (const auto& [peer, client] : clients_) send(network_, peer, view_);
}

// `peer` is the server that reported it, or 0.
void Directory::set_back(PeerId peer, const Status& trouble) {
  faulted_ = true;
  const auto member = members_.find(peer);
  const std::string text = member == members_.end()
                               ? trouble.text
                               : fmt::format("server {}: {}", member->second.enrol.name, trouble.text);
  if (wish_ && trouble.fault != Fault::kUnreachable) return grant({trouble.fault, text});
  if (std::exchange(last_setback_, text) != text || setbacks_ == 0) settings_.log("warning: " + text);
  not_before_ = ticks_ + kTicksAfterSetback;
  if (++setbacks_ >= kSetbacksOfANewcomer && member != members_.end() &&
      std::ranges::count(roster_.instances, member->second.enrol.instance) == 0)
    dismiss(peer, trouble.text);
}

void Directory::record(Roster roster, Task then) {
  const auto next = std::make_shared<Roster>(std::move(roster));
  const auto write = [next, path = settings_.roster_path, &files = runtime().files()] {
    if (!path.empty()) files.replace(path, as_file(*next));
  };
  on_disk(write, [this, next, then = std::move(then)](const Status& trouble) {
    if (trouble) return set_back(0, trouble);
    roster_ = std::move(*next);
    then();
  });
}

void Directory::on_disk(Task work, std::function<void(const Status&)> then) {
  disk_busy_ = true;
  offload(*disk_, [work = std::move(work), then = std::move(then)] {
    try {
      work();
      return DiskDone{{}, then};
    } catch (...) {
      return DiskDone{current_trouble(), then};
    }
  });
}

void Directory::on(const DiskDone& done) {
  disk_busy_ = false;
  done.then(done.trouble);
  advance();
}

}  // namespace lockstep::servers
