#pragma once

#include <memory>
#include <optional>

#include "actors/event_loop.h"
#include "transport/ucx/ucx_context.h"

namespace lockstep::ucx {

// A UCX worker that takes short turns on the loop while it has work, and otherwise sleeps on its descriptor.
class UcxWorker {
 public:
  // It takes no turn before the first wake(). `after_turn` runs outside UCX's callbacks, and may destroy the
  // worker.
  UcxWorker(EventLoop& loop, const UcxContext& context, Task after_turn, Duration linger = {});
  UcxWorker(const UcxWorker&) = delete;
  UcxWorker& operator=(const UcxWorker&) = delete;

  ucp_worker_h get() const { return worker_.get(); }
  // Gives UCX's worker up, undestroyed. Only the destructor may follow.
  ucp_worker_h release() { return worker_.release(); }

  // Asks for a turn. Call it after starting anything that UCX has yet to finish.
  void wake();
  // Unless messages have lately been long, it then takes turns for the time of `linger` even if nothing
  // happens.
  void note_traffic(std::size_t bytes);
  // Works, without the loop, until nothing more happens or `most_rounds` have passed. True if anything did.
  bool progress(unsigned most_rounds);

 private:
  void take_turn();
  void rest();
  Task turn_clearing(bool& flag);

  EventLoop& loop_;
  Task after_turn_;
  Duration linger_;
  Moment long_at_;
  Moment awake_until_;
  std::unique_ptr<ucp_worker, void (*)(ucp_worker_h)> worker_{nullptr, ucp_worker_destroy};
  std::unique_ptr<EventLoop::Watch> watch_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  std::optional<Moment> blocked_since_;
  bool posted_ = false;
  bool watching_ = false;
  bool timed_ = false;
};

}  // namespace lockstep::ucx
