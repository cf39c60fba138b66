// The part of Directory that creates, drops, saves and loads tensors for clients, one wish at a time.

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "coordinator/directory/directory.h"
#include "worker/shard_server/saves.h"

namespace lockstep::servers {

void Directory::hear(Asker asker, Change change, std::vector<ParameterSlice> portions) {
  using enum Change::Kind;
  if (change.kind > kLoad || portions.size() > (change.kind == kCreate ? 1 : 0))
    throw bad_input({}, "the request is malformed");
  if (wishes_.size() >= kMostClients) throw failure("too many changes are waiting");
  if (change.kind == kCreate) check_spec(change.spec);
  for (const ParameterSlice& start : portions) check_start(change.spec, start);
  if ((change.kind == kSave || change.kind == kLoad) && !change.folder.starts_with('/'))
    throw bad_input({}, "a folder's path must be absolute");
  std::string key = fmt::format("{:x}:{}", clients_.at(asker.peer).id, change.number);
  wishes_.push_back({asker, std::move(key), std::move(change), std::move(portions)});
}

std::optional<Status> Directory::ready_answer(const PendingChange& wish) const {
  using enum Change::Kind;
  const Change& change = wish.change;
  const Listed* present = find_tensor(view_.tensors, change.spec.name);
  if (change.kind == kLook || (change.kind == kDrop && present == nullptr)) return Status{};
  if (change.kind == kLoad && std::ranges::count(view_.tensors, wish.key, &Listed::made_by) > 0)
    return Status{};
  if (!view_.loss.empty() && (change.kind == kCreate || change.kind == kSave))
    return Status{Fault::kLost, view_.loss};
  if (change.kind != kCreate) return std::nullopt;
  if (present == nullptr && view_.tensors.size() >= kMostTensors)
    return Status{Fault::kBadInput, fmt::format("the cluster has {} tensors", with_commas(kMostTensors))};
  if (present == nullptr) return std::nullopt;
  if (present->spec == change.spec) return Status{};
  return Status{Fault::kBadInput, fmt::format("{} exists with {}; open it as it is, or drop it",
                                              present->spec.title(), difference(present->spec, change.spec))};
}

void Directory::answer_what_is_ready() {
  if (view_.generation == 0) return;
  std::erase_if(wishes_, [&](const PendingChange& wish) {
    const std::optional<Status> ready = ready_answer(wish);
    if (ready) answer(network_, wish.asker, {*ready});
    return ready.has_value();
  });
}

void Directory::take_wish() {
  const auto can_be_met = [&](const PendingChange& wish) {
    return !members_.empty() || wish.change.kind == Change::Kind::kDrop;
  };
  const auto next = std::ranges::find_if(wishes_, can_be_met);
  if (next == wishes_.end()) return;
  const Change change = wish_.emplace(std::move(*next)).change;
  wishes_.erase(next);
  if (change.kind == Change::Kind::kCreate) return add(change.spec, wish_->portions);
  if (change.kind == Change::Kind::kDrop) return drop(change.spec.name);
  const auto catalogue = std::make_shared<Catalogue>();
  const auto look = [change, catalogue, check = settings_.check_folder, is_empty = roster_.tensors.empty(),
                     &files = runtime().files()] {
    check(change.folder);
    if (change.kind == Change::Kind::kLoad) *catalogue = read_save(files, change.folder);
    if (change.kind == Change::Kind::kSave) check_save_folder(files, change.folder, is_empty);
  };
  on_disk(look, [this, catalogue](const Status& trouble) {
    if (trouble) return grant(trouble);
    wish_->catalogue = std::move(*catalogue);
    faulted_ = true;
  });
}

void Directory::defer_wish() {
  if (wish_) wishes_.push_front(std::move(*wish_));
  wish_.reset();
}

void Directory::grant(const Status& trouble) {
  if (wish_) answer(network_, wish_->asker, {trouble});
  wish_.reset();
}

void Directory::add(const Spec& spec, const std::vector<ParameterSlice>& start) {
  adding_ = {runtime().random(), spec};
  begin_phase(Phase::kAdding);
  for (const PeerId peer : ranks_) send(network_, peer, Add{adding_}, order_, start);
}

// Every server has it. If it gets no further, the next generation has them forget it.
void Directory::record_added() {
  Roster roster = roster_;
  roster.tensors.push_back(adding_);
  record(std::move(roster), [this] {
    view_.tensors.push_back(adding_);
    for (const PeerId peer : ranks_) reaches_[adding_.id][peer] = 0;
    for (const auto& [peer, client] : clients_) send(network_, peer, Add{adding_});
    begin_phase(Phase::kAtRest);
    grant();
  });
}

void Directory::drop(const std::string& name) {
  const Listed* listed = find_tensor(roster_.tensors, name);
  if (listed == nullptr) return grant();
  const auto is_it = [id = listed->id](const Listed& each) { return each.id == id; };
  Roster roster = roster_;
  std::erase_if(roster.tensors, is_it);
  record(std::move(roster), [this, is_it, drop = Drop{listed->id}] {
    std::erase_if(view_.tensors, is_it);
    reaches_.erase(drop.tensor);
    for (const PeerId peer : ranks_) send(network_, peer, drop);
    for (const auto& [peer, client] : clients_) send(network_, peer, drop);
    // With the last tensor that had lost rows gone, the servers can serve again.
    faulted_ = faulted_ || (!view_.loss.empty() && view_.tensors.empty());
    grant();
  });
}

void Directory::plan_tensors(bool whole) {
  std::vector<Listed>& tensors = fill_.view.tensors;
  tensors = roster_.tensors;
  if (!wish_ || wish_->change.kind != Change::Kind::kLoad ||
      std::ranges::count(tensors, wish_->key, &Listed::made_by) > 0)
    return;
  const Catalogue& catalogue = wish_->catalogue;
  std::set<std::string> replaced;
  for (const Catalogue::Tensor& tensor : catalogue.tensors) replaced.insert(tensor.spec.name);
  std::erase_if(tensors, [&](const Listed& each) { return !whole || replaced.contains(each.spec.name); });
  const std::string folder = fmt::format("{}/{}", wish_->change.folder, catalogue.folder);
  for (std::size_t t = 0; t < catalogue.tensors.size(); ++t) {
    const auto& [spec, step, files] = catalogue.tensors[t];
    tensors.push_back({runtime().random(), spec, wish_->key});
    fill_.loaded.push_back({tensors.back().id, step, tensor_folder(folder, t), files});
  }
}

void Directory::hear(Asker asker, const Saved& saved) {
  if (saved.generation != generation_ || !wish_ || writing_.erase(asker.peer) == 0) return;
  std::vector<Catalogue::Tensor>& tensors = wish_->catalogue.tensors;
  const auto rank = static_cast<std::size_t>(std::ranges::find(ranks_, asker.peer) - ranks_.begin());
  if (saved.trouble) save_trouble_ = saved.trouble;
  for (std::size_t t = 0; t < tensors.size() && !saved.trouble; ++t)
    tensors[t].files[rank] = saved.files.at(t);
}

void Directory::end_save() {
  if (!wish_) return;
  const auto conclude = [folder = wish_->change.folder, catalogue = wish_->catalogue,
                         failed = static_cast<bool>(save_trouble_), &files = runtime().files()] {
    if (failed) return files.remove(folder + "/" + catalogue.folder);
    publish_save(files, folder, catalogue);
  };
  on_disk(conclude, [this](const Status& trouble) {
    grant(save_trouble_ ? save_trouble_ : trouble);
    begin_phase(Phase::kAtRest);
  });
}

}  // namespace lockstep::servers
