#include "transport/ucx/ucx_worker.h"

#include <thread>
#include <utility>

namespace lockstep::ucx {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kRoundsInTurn = 8;
constexpr Duration kLongMemory = 20ms;

// Shared memory gives no signal when a full queue drains, so a blocked sender must poll: eagerly at first,
// and seldom once the peer looks frozen.
Duration polling_delay(Duration blocked_for) {
  if (blocked_for < 50us) return 0us;
  return blocked_for < 1s ? 100us : 2ms;
}

}  // namespace

UcxWorker::UcxWorker(EventLoop& loop, const UcxContext& context, Task after_turn, Duration linger)
    : loop_(loop), after_turn_(std::move(after_turn)), linger_(linger) {
  const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_h worker = nullptr;
  check_ucx(ucp_worker_create(context.get(), &params, &worker), "create a UCX worker");
  worker_.reset(worker);
  int descriptor = -1;
  check_ucx(ucp_worker_get_efd(worker, &descriptor), "watch a UCX worker");
  watch_ = loop.watch(descriptor);
}

void UcxWorker::wake() {
  if (!posted_) loop_.post(turn_clearing(posted_));
}

void UcxWorker::note_traffic(std::size_t bytes) {
  // What follows a long message takes long itself, so polling for it would only use up a core.
  constexpr std::size_t kShortBytes = 8192;
  if (linger_ == Duration::zero()) return;
  if (bytes > kShortBytes) long_at_ = loop_.now();
  awake_until_ = loop_.now() - long_at_ < kLongMemory ? Moment() : loop_.now() + linger_;
  wake();
}

bool UcxWorker::progress(unsigned most_rounds) {
  unsigned rounds = 0;
  while (rounds < most_rounds && ucp_worker_progress(get()) != 0) ++rounds;
  return rounds != 0;
}

void UcxWorker::take_turn() {
  const std::weak_ptr<bool> alive = alive_;
  const bool worked = progress(kRoundsInTurn);
  Task{after_turn_}();  // A copy, which outlives this worker.
  if (alive.expired()) return;
  if (worked) {
    // What has arrived is handled before the system calls that resting takes.
    blocked_since_.reset();
    return wake();
  }
  if (posted_) return;
  if (loop_.now() >= awake_until_) return rest();
  std::this_thread::yield();  // The peer may be waiting for this core.
  wake();
}

void UcxWorker::rest() {
  if (ucp_worker_arm(get()) == UCS_OK) {
    blocked_since_.reset();
    if (!watching_) watch_->when_readable(turn_clearing(watching_));
    return;
  }
  const Moment now = loop_.now();
  if (!blocked_since_) blocked_since_ = now;
  const Duration delay = polling_delay(now - *blocked_since_);
  if (delay == Duration::zero()) {
    wake();
  } else if (!timed_) {
    loop_.after(delay, turn_clearing(timed_));
  }
}

// Sets `flag` until the turn starts, so that each way of asking for one has at most one outstanding.
Task UcxWorker::turn_clearing(bool& flag) {
  flag = true;
  return [this, &flag, alive = std::weak_ptr(alive_)] {
    if (alive.expired()) return;
    flag = false;
    take_turn();
  };
}

}  // namespace lockstep::ucx
