#include "tests/ops/mesh/fake_nccl.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "ops/mesh/cuda/nccl_library.h"
#include "tests/devices/fake_cuda_runtime.h"

namespace lockstep::testing {

struct NcclMessage {
  ncclComm_t owner = nullptr;
  bool sends = false;
  int peer = 0;
  void* data = nullptr;
  size_t size = 0;
  cudaStream_t stream = nullptr;
  bool done = false;
};
using NcclMessages = std::vector<std::shared_ptr<NcclMessage>>;

struct NcclClique {
  std::set<int> gpus;
  bool lost_a_rank = false;
  // By sender and receiver: those that their streams have reached.
  std::map<std::pair<int, int>, std::deque<std::shared_ptr<NcclMessage>>> waiting;
};

}  // namespace lockstep::testing

struct ncclComm {
  lockstep::testing::NcclClique* clique = nullptr;
  int rank = 0;
  int ranks = 0;
  int gpu = 0;
  int polls_to_go = 0;
  ncclResult_t fault = ncclSuccess;
  bool aborted = false;
  lockstep::testing::NcclMessages unissued;

  bool in_progress() const { return polls_to_go > 0 || std::cmp_less(clique->gpus.size(), ranks); }
};

namespace lockstep::testing {
namespace {

constexpr int kPolls = 3;

std::mutex nccl_mutex;  // Never held while the runtime is called, whose work takes it.
std::list<NcclClique> cliques;
std::list<ncclComm> communicators;
thread_local int group_depth = 0;
thread_local NcclMessages grouped;

int gpu_in_use() {
  int gpu = 0;
  cudaGetDevice(&gpu);
  return gpu;
}

ncclResult_t make_id(ncclUniqueId* id) {
  const std::scoped_lock lock(nccl_mutex);
  const size_t number = cliques.size();
  cliques.emplace_back();
  std::memcpy(id->internal + sizeof id->internal - sizeof number, &number, sizeof number);
  return ncclSuccess;
}

ncclResult_t start_rank(ncclComm_t* communicator, int ranks, ncclUniqueId id, int rank,
                        ncclConfig_t* config) {
  const std::scoped_lock lock(nccl_mutex);
  size_t number = 0;
  std::memcpy(&number, id.internal + sizeof id.internal - sizeof number, sizeof number);
  if (config->blocking != 0 || number >= cliques.size()) return ncclInvalidArgument;
  NcclClique& clique = *std::next(cliques.begin(), static_cast<std::ptrdiff_t>(number));
  *communicator = &communicators.emplace_back(ncclComm{&clique, rank, ranks, gpu_in_use(), kPolls});
  if (!clique.gpus.insert(gpu_in_use()).second) (*communicator)->fault = ncclInvalidUsage;
  ++fake_nccl.communicators;
  return ncclInProgress;
}

void meet(const std::shared_ptr<NcclMessage>& message) {
  const int rank = message->owner->rank;
  auto& waiting =
      message->owner->clique
          ->waiting[message->sends ? std::pair(rank, message->peer) : std::pair(message->peer, rank)];
  if (waiting.empty() || waiting.front()->sends == message->sends) return waiting.push_back(message);
  NcclMessage& other = *waiting.front();
  if (other.owner->aborted) return;
  if (other.size == message->size) {
    std::memcpy((other.sends ? *message : other).data, (other.sends ? other : *message).data, other.size);
    fake_nccl.moved_bytes += other.size;
    other.done = message->done = true;
  } else {
    message->owner->fault = ncclInvalidUsage;
  }
  waiting.pop_front();
}

// As one kernel, which ends when all its messages have, or on an abort.
void launch(ncclComm_t communicator, const NcclMessages& messages) {
  const int previous = gpu_in_use();
  cudaSetDevice(communicator->gpu);
  const cudaError_t status = issue_on_fake_stream(messages[0]->stream, [=, begun = false]() mutable {
    const std::scoped_lock lock(nccl_mutex);
    if (communicator->aborted) return true;
    if (!std::exchange(begun, true)) std::ranges::for_each(messages, meet);
    return std::ranges::all_of(messages, &NcclMessage::done);
  });
  require(status == cudaSuccess, "a communicator's stream is on its GPU");
  cudaSetDevice(previous);
}

ncclResult_t poll_state(ncclComm_t communicator, ncclResult_t* state) {
  std::unique_lock lock(nccl_mutex);
  if (communicator->aborted) return ncclInvalidArgument;
  communicator->polls_to_go = std::max(communicator->polls_to_go - 1, 0);
  if (fake_nccl.reports_lost_ranks && communicator->clique->lost_a_rank)
    communicator->fault = ncclRemoteError;
  *state = communicator->fault == ncclSuccess && communicator->in_progress() ? ncclInProgress
                                                                             : communicator->fault;
  if (*state != ncclSuccess || communicator->unissued.empty()) return ncclSuccess;
  const NcclMessages messages = std::exchange(communicator->unissued, {});
  lock.unlock();
  launch(communicator, messages);
  return ncclSuccess;
}

ncclResult_t abort_rank(ncclComm_t communicator) {
  const std::scoped_lock lock(nccl_mutex);
  communicator->aborted = communicator->clique->lost_a_rank = true;
  --fake_nccl.communicators;
  return ncclSuccess;
}

ncclResult_t post(const NcclMessage& message, ncclDataType_t type) {
  const std::scoped_lock lock(nccl_mutex);
  const ncclComm& owner = *message.owner;
  if (group_depth == 0 || owner.aborted || owner.in_progress() || owner.gpu != gpu_in_use())
    return ncclInvalidUsage;
  if (type != ncclUint8 || message.peer < 0 || message.peer >= owner.ranks) return ncclInvalidArgument;
  grouped.push_back(std::make_shared<NcclMessage>(message));
  return ncclSuccess;
}

ncclResult_t close_group() {
  const std::scoped_lock lock(nccl_mutex);
  if (--group_depth > 0) return ncclSuccess;
  for (const std::shared_ptr<NcclMessage>& message : std::exchange(grouped, {})) {
    message->owner->unissued.push_back(message);
    message->owner->polls_to_go = kPolls + message->owner->rank;
  }
  return ncclInProgress;
}

}  // namespace

std::shared_ptr<Nccl> nccl_on_host() {
  return nccl_from({
      .status_text =
          [](ncclResult_t status) { return status == ncclRemoteError ? "remote error" : "invalid usage"; },
      .unique_id = make_id,
      .start = start_rank,
      .state = poll_state,
      .abort = abort_rank,
      .begin_group =
          [] {
            ++group_depth;
            return ncclSuccess;
          },
      .end_group = close_group,
      .send =
          [](const void* data, size_t size, ncclDataType_t type, int peer, ncclComm_t owner,
             cudaStream_t stream) {
            return post({owner, true, peer, const_cast<void*>(data), size, stream}, type);
          },
      .receive = [](void* data, size_t size, ncclDataType_t type, int peer, ncclComm_t owner,
                    cudaStream_t stream) { return post({owner, false, peer, data, size, stream}, type); },
  });
}

}  // namespace lockstep::testing
