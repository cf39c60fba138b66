#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <thread>
#include <utility>

#include "base/shared_library.h"
#include "devices/cuda_device.h"
#include "ops/mesh/cuda/nccl_library.h"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;

// One of this process's ranks.
struct NcclRank {
  explicit NcclRank(std::shared_ptr<Device> device)
      : gpu(std::dynamic_pointer_cast<CudaDevice>(std::move(device))) {
    require(gpu != nullptr, "NCCL runs on CUDA devices");
    gpu->enter();
    cudaStream_t new_stream = nullptr;
    check_cuda(cudaStreamCreateWithFlags(&new_stream, cudaStreamNonBlocking), "create a stream");
    stream.reset(new_stream, cudaStreamDestroy);
    cudaEvent_t new_event = nullptr;
    check_cuda(cudaEventCreateWithFlags(&new_event, cudaEventDisableTiming), "create an event");
    issued.reset(new_event, cudaEventDestroy);
  }

  void follow_kernels() const {
    check_cuda(cudaEventRecord(issued.get(), gpu->enter()), "record an event");
    check_cuda(cudaStreamWaitEvent(stream.get(), issued.get(), 0), "order two streams");
  }

  bool is_idle() const {
    gpu->enter();
    const cudaError_t status = cudaStreamQuery(stream.get());
    if (status != cudaErrorNotReady) check_cuda(status, "finish a transfer");
    return status == cudaSuccess;
  }

  std::shared_ptr<CudaDevice> gpu;
  std::shared_ptr<CUstream_st> stream;
  std::shared_ptr<CUevent_st> issued;
  ncclComm_t communicator = nullptr;
};

// Every call to NCCL is one that does not block, so that only this class's own loop ever waits.
class NcclCarrier final : public Carrier {
 public:
  NcclCarrier(const NcclLibrary& library, const std::vector<std::shared_ptr<Device>>& gpus,
              std::size_t first_rank, std::size_t ranks, Patience patience)
      : library_(library),
        own_(gpus.begin(), gpus.end()),
        first_rank_(first_rank),
        ranks_(ranks),
        patience_(std::move(patience)) {}
  NcclCarrier(const NcclCarrier&) = delete;
  NcclCarrier& operator=(const NcclCarrier&) = delete;
  ~NcclCarrier() override { abort(); }

  void start(const ncclUniqueId& id) {
    complete("connect its ranks", [&] {
      for (std::size_t i = 0; i < own_.size(); ++i) {
        ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
        config.blocking = 0;
        own_[i].gpu->enter();
        check(library_.start(&own_[i].communicator, static_cast<int>(ranks_), id,
                             static_cast<int>(first_rank_ + i), &config));
      }
    });
  }

  void carry(std::span<const Transfer> transfers) override {
    for (const Transfer& transfer : transfers)
      require(transfer.from < ranks_ && transfer.to < ranks_, "a transfer's ranks exist");
    const std::scoped_lock lock(mutex_);
    if (!fault_.empty()) throw failure(fault_);
    for (const NcclRank& rank : own_) rank.follow_kernels();
    complete("move bytes between GPUs", [&] {
      for (const Transfer& transfer : transfers) issue(transfer);
    });
  }

 private:
  const NcclRank* own(std::size_t rank) const {
    return rank >= first_rank_ && rank - first_rank_ < own_.size() ? &own_[rank - first_rank_] : nullptr;
  }

  void issue(const Transfer& transfer) const {
    const auto& [from, to, source, target] = transfer;
    const NcclRank* sender = own(from);
    const NcclRank* receiver = own(to);
    if (sender != nullptr && sender == receiver) return sender->gpu->copy(source, target);
    if (sender != nullptr && !source.empty()) {
      sender->gpu->enter();
      check(library_.send(source.data(), source.size(), ncclUint8, static_cast<int>(to), sender->communicator,
                          sender->stream.get()));
    }
    if (receiver != nullptr && !target.empty()) {
      receiver->gpu->enter();
      check(library_.receive(target.data(), target.size(), ncclUint8, static_cast<int>(from),
                             receiver->communicator, receiver->stream.get()));
    }
  }

  void check(ncclResult_t status) const {
    if (status != ncclSuccess && status != ncclInProgress) throw failure(library_.status_text(status));
  }

  // Makes the calls as one group, and waits for its end.
  template <class Calls>
  void complete(const char* action, const Calls& calls) {
    const Clock::time_point began = Clock::now();
    try {
      check(library_.begin_group());
      try {
        calls();
      } catch (...) {
        library_.end_group();  // Or this thread's next calls would join the group.
        throw;
      }
      check(library_.end_group());
      while (!is_done()) pause(Clock::now() - began);
    } catch (...) {
      fault_ = fmt::format("NCCL cannot {}: {}", action, current_error().cause());
      abort();
      throw failure(fault_);
    }
  }

  // A group's work reaches the streams only once no communicator is in progress.
  bool is_done() const {
    bool issued = true;
    for (const NcclRank& rank : own_) {
      ncclResult_t state = ncclSuccess;
      check(library_.state(rank.communicator, &state));
      check(state);
      issued = issued && state == ncclSuccess;
    }
    // Every stream is asked, since one may be waiting for another that has failed.
    return issued && std::cmp_equal(std::ranges::count_if(own_, &NcclRank::is_idle), own_.size());
  }

  void pause(Clock::duration waited) const {
    constexpr std::chrono::milliseconds kEager(2);
    constexpr std::chrono::microseconds kNap(100);
    if (patience_.stop.stop_requested()) throw failure("it was told to stop");
    if (waited > patience_.timeout)
      throw failure(fmt::format("a rank has not answered within {} ms", patience_.timeout.count()));
    if (waited < kEager) return std::this_thread::yield();
    std::this_thread::sleep_for(kNap);
  }

  // ncclCommDestroy would wait for ranks that may be gone. After this, nothing touches a transfer's memory.
  void abort() {
    for (NcclRank& rank : own_) {
      if (rank.communicator != nullptr) library_.abort(std::exchange(rank.communicator, nullptr));
    }
    for (const NcclRank& rank : own_) cudaStreamSynchronize(rank.stream.get());
  }

  NcclLibrary library_;
  std::vector<NcclRank> own_;
  std::size_t first_rank_;
  std::size_t ranks_;
  Patience patience_;
  std::mutex mutex_;
  std::string fault_;
};

class LoadedNccl final : public Nccl {
 public:
  explicit LoadedNccl(const NcclLibrary& library) : library_(library) {}

  std::string unique_id() override {
    ncclUniqueId id{};
    if (const ncclResult_t status = library_.unique_id(&id); status != ncclSuccess)
      throw failure(fmt::format("NCCL cannot start a group: {}", library_.status_text(status)));
    return {id.internal, sizeof id.internal};
  }

  std::unique_ptr<Carrier> join(const std::string& id, std::size_t rank, std::size_t ranks,
                                std::shared_ptr<Device> gpu, const Patience& patience) override {
    require(rank < ranks, "a rank is one of its group");
    return started(
        id, std::make_unique<NcclCarrier>(library_, std::vector{std::move(gpu)}, rank, ranks, patience));
  }

  std::unique_ptr<Carrier> connect(const std::vector<std::shared_ptr<Device>>& gpus,
                                   const Patience& patience) override {
    return started(unique_id(), std::make_unique<NcclCarrier>(library_, gpus, 0, gpus.size(), patience));
  }

 private:
  static std::unique_ptr<Carrier> started(const std::string& id_bytes, std::unique_ptr<NcclCarrier> carrier) {
    ncclUniqueId id{};
    if (id_bytes.size() != sizeof id.internal)
      throw failure(fmt::format("an NCCL id has {} bytes, not {}", sizeof id.internal, id_bytes.size()));
    std::memcpy(id.internal, id_bytes.data(), sizeof id.internal);
    carrier->start(id);
    return carrier;
  }

  NcclLibrary library_;
};

}  // namespace

NcclLibrary NcclLibrary::load() {
  const SharedLibrary file("NCCL", fmt::format("libnccl.so.{}", NCCL_MAJOR).c_str(),
                           LOCKSTEP_CUDA_LIBRARY_DIR);
  NcclLibrary library;
  file.find(library.status_text, "ncclGetErrorString");
  file.find(library.unique_id, "ncclGetUniqueId");
  file.find(library.start, "ncclCommInitRankConfig");
  file.find(library.state, "ncclCommGetAsyncError");
  file.find(library.abort, "ncclCommAbort");
  file.find(library.begin_group, "ncclGroupStart");
  file.find(library.end_group, "ncclGroupEnd");
  file.find(library.send, "ncclSend");
  file.find(library.receive, "ncclRecv");
  return library;
}

std::shared_ptr<Nccl> nccl_from(const NcclLibrary& library) { return std::make_shared<LoadedNccl>(library); }

std::shared_ptr<Nccl> load_nccl() { return nccl_from(NcclLibrary::load()); }

}  // namespace lockstep
