#include "coordinator/directory/changes.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "worker/shard_server/saves.h"

namespace lockstep::servers {

Changes::Changes(Runtime& runtime, Network& network, RosterStore& store, const Clients& clients,
                 ServerGroup& servers, std::function<void(const std::string&)> check_folder)
    : runtime_(runtime),
      network_(network),
      store_(store),
      clients_(clients),
      servers_(servers),
      check_folder_(std::move(check_folder)) {}

std::string Changes::holdup() const {
  if (state_ != State::kAdding || awaited_.empty() || servers_.state() != ServerGroup::State::kServing)
    return {};
  return fmt::format("{} is still making {}", servers_.name_of(*awaited_.begin()), title_of(adding_.spec));
}

void Changes::enqueue(PeerId client, Change change) {
  using enum Change::Kind;
  if (queue_.size() >= kMostClients) throw failure("too many changes are waiting");
  if (change.kind == kCreate) {
    check_spec(change.spec);
    check_start(change.spec, change.first_values);
  }
  if ((change.kind == kSave || change.kind == kLoad) && !change.folder.starts_with('/'))
    throw bad_input({}, "a folder's path must be absolute");
  const Caller caller{client, change.request};
  queue_.push_back(
      {caller, fmt::format("{:x}:{}", clients_.id_of(client), caller.request), std::move(change)});
}

void Changes::withdraw(Caller caller) {
  std::erase_if(queue_, [&](const Pending& pending) { return caller.covers(pending.caller); });
}

void Changes::from_server(PeerId server, const Message& message) {
  if (state_ == State::kAdding && std::holds_alternative<TensorAdded>(message)) awaited_.erase(server);
  const auto* saved = std::get_if<message::Saved>(&message);
  if (state_ != State::kSaving || saved == nullptr || awaited_.erase(server) == 0) return;
  if (saved->error || saved->files.size() != saving_.tensors.size()) {
    save_status_ =
        status_of(saved->error.value_or(failure("a server saved other tensors than it was told to")));
    return;
  }
  const std::uint32_t rank = servers_.generations().rank_of(server).value_or(0);
  for (std::size_t t = 0; t < saved->files.size(); ++t) saving_.tensors[t].files[rank] = saved->files[t];
}

bool Changes::fail(const Status& status) {
  if (state_ == State::kIdle || state_ == State::kOnDisk) return false;
  finish(status);
  return true;
}

void Changes::advance() {
  const bool is_serving = servers_.state() == ServerGroup::State::kServing;
  const bool is_unavailable = servers_.state() == ServerGroup::State::kUnavailable;
  // The next generation has the servers forget a tensor that the roster lacks, and abandon their files.
  if (state_ == State::kAdding && !is_serving) put_back();
  if (state_ == State::kSaving && !is_serving) state_ = State::kAwaitingGeneration;
  if (state_ == State::kAwaitingGeneration && is_unavailable) put_back();
  if (state_ == State::kAwaitingGeneration && is_serving) load_ ? finish() : begin_save();
  if (is_serving || is_unavailable) respond_to_what_is_ready();
  if (state_ == State::kAdding && awaited_.empty()) record_created();
  if (state_ == State::kSaving && awaited_.empty()) end_save();
}

std::optional<Status> Changes::ready_response(const Pending& pending) const {
  using enum Change::Kind;
  const Change& change = pending.change;
  const View& view = clients_.view();
  const TensorEntry* present = find_tensor(view.tensors, change.spec.name);
  if (change.kind == kLook || (change.kind == kDrop && present == nullptr)) return Status{};
  if (change.kind == kLoad && std::ranges::count(view.tensors, pending.key, &TensorEntry::made_by) > 0)
    return Status{};
  if (!view.loss.empty() && (change.kind == kCreate || change.kind == kSave))
    return Status{Status::Code::kLost, view.loss};
  if (change.kind != kCreate) return std::nullopt;
  if (present == nullptr && view.tensors.size() >= kMostTensors)
    return Status{Status::Code::kBadInput,
                  fmt::format("the cluster has {} tensors", with_commas(kMostTensors))};
  if (present == nullptr) return std::nullopt;
  if (present->spec == change.spec) return Status{};
  return Status{Status::Code::kBadInput,
                fmt::format("{} exists with {}; open it as it is, or drop it", title_of(present->spec),
                            difference(present->spec, change.spec))};
}

void Changes::respond_to_what_is_ready() {
  std::erase_if(queue_, [&](const Pending& pending) {
    const std::optional<Status> ready = ready_response(pending);
    if (ready) respond(network_, pending.caller, {.status = *ready});
    return ready.has_value();
  });
}

void Changes::begin_next() {
  const bool is_serving = servers_.state() == ServerGroup::State::kServing;
  if (state_ != State::kIdle || (!is_serving && servers_.state() != ServerGroup::State::kUnavailable)) return;
  const auto next = std::ranges::find_if(queue_, [&](const Pending& pending) {
    const Change::Kind kind = pending.change.kind;
    return is_serving || kind == Change::Kind::kDrop ||
           (kind == Change::Kind::kLoad && servers_.has_servers());
  });
  if (next == queue_.end()) return;
  current_ = std::move(*next);
  queue_.erase(next);
  if (current_.change.kind == Change::Kind::kCreate) return create();
  if (current_.change.kind == Change::Kind::kDrop) return drop();
  check_folder_and_regroup();
}

void Changes::create() {
  adding_ = {runtime_.random(), current_.change.spec};
  ticks_adding_ = 0;
  await_servers(State::kAdding);
  const replication::GenerationMachine& generations = servers_.generations();
  generations.send_to_owners(AddTensor{generations.generation(), adding_, current_.change.first_values});
}

void Changes::record_created() {
  state_ = State::kOnDisk;
  Roster roster = store_.roster();
  roster.tensors.push_back(adding_);
  store_.write(std::move(roster), [this](const Status& status) {
    is_error(status) ? servers_.regroup() : servers_.on_added(adding_);
    finish(status);
  });
}

void Changes::drop() {
  state_ = State::kOnDisk;
  Roster roster = store_.roster();
  const TensorEntry* entry = find_tensor(roster.tensors, current_.change.spec.name);
  if (entry == nullptr) return finish();
  const std::uint64_t id = entry->id;
  std::erase_if(roster.tensors, [&](const TensorEntry& each) { return each.id == id; });
  store_.write(std::move(roster), [this, id](const Status& status) {
    if (!is_error(status)) servers_.on_dropped(id);
    finish(status);
  });
}

// A save takes a new generation too, since that finishes every step whose pushes have all returned.
void Changes::check_folder_and_regroup() {
  state_ = State::kOnDisk;
  const bool loads = current_.change.kind == Change::Kind::kLoad;
  const auto manifest = std::make_shared<SaveManifest>();
  const auto look = [loads, manifest, folder = current_.change.folder, check_folder = check_folder_,
                     is_empty = store_.roster().tensors.empty()](storage::Files& files) {
    check_folder(folder);
    if (!loads) return check_save_folder(files, folder, is_empty);
    *manifest = read_save(files, folder);
  };
  store_.run(look, [this, loads, manifest](const Status& status) {
    if (is_error(status)) return finish(status);
    if (loads) load_ = {current_.key, current_.change.folder, std::move(*manifest)};
    state_ = State::kAwaitingGeneration;
    servers_.regroup();
  });
}

// Each server has this before any further commit, so all save a tensor at the same step.
void Changes::begin_save() {
  const replication::GenerationMachine& generations = servers_.generations();
  saving_ = {draft_name(runtime_.random())};
  save_status_ = {};
  for (const TensorEntry& entry : store_.roster().tensors) {
    saving_.tensors.push_back({entry.spec, servers_.committed_steps(entry.id),
                               std::vector<message::ShardFile>(generations.plan().owner_count)});
  }
  await_servers(State::kSaving);
  generations.send_to_owners(message::Save{.generation = generations.generation(),
                                           .folder = current_.change.folder + "/" + saving_.folder});
}

void Changes::end_save() {
  state_ = State::kOnDisk;
  const auto conclude = [folder = current_.change.folder, manifest = std::move(saving_),
                         has_failed = is_error(save_status_)](storage::Files& files) {
    has_failed ? files.remove(folder + "/" + manifest.folder) : publish_save(files, folder, manifest);
  };
  store_.run(conclude,
             [this](const Status& status) { finish(is_error(save_status_) ? save_status_ : status); });
}

void Changes::await_servers(State state) {
  state_ = state;
  const std::span<const PeerId> owners = servers_.generations().plan().owners();
  awaited_ = {owners.begin(), owners.end()};
}

void Changes::put_back() {
  queue_.push_front(std::exchange(current_, {}));
  load_.reset();
  state_ = State::kIdle;
}

void Changes::finish(const Status& status) {
  respond(network_, std::exchange(current_, {}).caller, {.status = status});
  load_.reset();
  state_ = State::kIdle;
}

}  // namespace lockstep::servers
