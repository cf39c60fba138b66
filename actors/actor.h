#pragma once

#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include "actors/runtime.h"
#include "base/error.h"

namespace lockstep {

// Where messages of one type can be sent, from any thread. Those from one sender arrive in order.
template <class Message>
using Address = std::function<void(Message)>;

// Tells a supervisor that an actor's handler, or work that it offloaded, threw.
struct Crashed {
  Error error;
};

// The base of a state machine `Self`, which has an `on(Message)` for each type that it accepts and is held
// in a shared_ptr. Messages to an actor that has crashed or is gone are dropped.
template <class Self>
class Actor : public std::enable_shared_from_this<Self> {
 public:
  template <class Message>
  Address<Message> address() {
    return [runtime = runtime_, weak = this->weak_from_this()](Message message) {
      runtime->post(delivery(weak, std::move(message)));
    };
  }

  template <class Message>
  void tell(Message message) {
    runtime_->post(delivery(this->weak_from_this(), std::move(message)));
  }

 protected:
  Runtime& runtime() const { return *runtime_; }

  template <class Message>
  void after(Duration delay, Message message) {
    runtime_->after(delay, delivery(this->weak_from_this(), std::move(message)));
  }

  // Runs `work` on `queue`; what it returns, if anything, comes back as a message.
  // It must own what it touches, since the actor may be gone by then. It lets go of that before the message.
  template <class Work>
  void offload(WorkQueue& queue, Work work) {
    queue.push([runtime = runtime_, weak = this->weak_from_this(), work = std::move(work)]() mutable {
      if (weak.expired()) return;
      try {
        if constexpr (std::is_void_v<std::invoke_result_t<Work&>>) {
          work();
        } else {
          auto result = Work(std::move(work))();
          runtime->post(delivery(weak, std::move(result)));
        }
      } catch (...) {
        runtime->post([weak, error = current_error()] {
          if (const auto self = weak.lock()) self->crash(error);
        });
      }
    });
  }

 private:
  friend Self;

  Actor(Runtime& runtime, Address<Crashed> supervisor)
      : runtime_(&runtime), supervisor_(std::move(supervisor)) {}

  template <class Message>
  static Task delivery(std::weak_ptr<Self> weak, Message message) {
    return [weak = std::move(weak), message = std::move(message)]() mutable {
      const auto self = weak.lock();
      if (!self || self->crashed_) return;
      try {
        self->on(std::move(message));
      } catch (...) {
        self->crash(current_error());
      }
    };
  }

  void crash(const Error& error) {
    if (!std::exchange(crashed_, true)) supervisor_(Crashed{error});
  }

  Runtime* runtime_;
  Address<Crashed> supervisor_;
  bool crashed_ = false;
};

}  // namespace lockstep
