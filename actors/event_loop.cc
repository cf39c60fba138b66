#include "actors/event_loop.h"

#include <pthread.h>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <random>
#include <utility>

namespace lockstep {
namespace {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;

class ThreadQueue final : public WorkQueue {
 public:
  explicit ThreadQueue(const std::string& name) {
    constexpr std::size_t kLongestThreadName = 15;
    push([name = name.substr(0, kLongestThreadName)] { pthread_setname_np(pthread_self(), name.c_str()); });
  }

  void push(Task task) override { asio::post(thread_, std::move(task)); }

 private:
  asio::thread_pool thread_{1};
};

class DescriptorWatch final : public EventLoop::Watch {
 public:
  DescriptorWatch(asio::io_context& context, int descriptor) : descriptor_(context, descriptor) {}
  ~DescriptorWatch() override { descriptor_.release(); }

  void when_readable(Task task) override {
    descriptor_.async_wait(asio::posix::stream_descriptor::wait_read,
                           [alive = std::weak_ptr(alive_), task = std::move(task)](ErrorCode code) {
                             if (!code && !alive.expired()) task();
                           });
  }

 private:
  asio::posix::stream_descriptor descriptor_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();  // Asio cannot cancel a wait that has just ended.
};

struct SignalWatch {
  asio::signal_set signals;
  std::function<void(int)> handler;
};

void await_signal(const std::shared_ptr<SignalWatch>& watch) {
  watch->signals.async_wait([weak = std::weak_ptr(watch)](ErrorCode code, int signal) {
    const auto alive = weak.lock();
    if (code || !alive) return;
    await_signal(alive);
    alive->handler(signal);
  });
}

}  // namespace

struct EventLoop::Asio {
  asio::io_context context;
};

EventLoop::EventLoop() : asio_(std::make_unique<Asio>()) {}
EventLoop::~EventLoop() = default;

Moment EventLoop::now() const { return std::chrono::steady_clock::now(); }

void EventLoop::post(Task task) { asio::post(asio_->context, std::move(task)); }

void EventLoop::after(Duration delay, Task task) {
  const auto timer = std::make_shared<asio::steady_timer>(asio_->context, delay);
  timer->async_wait([timer, task = std::move(task)](ErrorCode code) {
    if (!code) task();
  });
}

std::unique_ptr<WorkQueue> EventLoop::make_queue(const std::string& name) {
  return std::make_unique<ThreadQueue>(name);
}

storage::Files& EventLoop::files() { return storage::real_files(); }

std::uint64_t EventLoop::random() {
  std::random_device source;
  return (std::uint64_t{source()} << 32U) | source();
}

std::unique_ptr<EventLoop::Watch> EventLoop::watch(int descriptor) {
  return std::make_unique<DescriptorWatch>(asio_->context, descriptor);
}

EventLoop::Subscription EventLoop::on_signals(const std::vector<int>& signals,
                                              std::function<void(int)> handler) {
  const std::shared_ptr<SignalWatch> watch(
      new SignalWatch{asio::signal_set(asio_->context), std::move(handler)});
  for (const int signal : signals) watch->signals.add(signal, asio::signal_set::flags::restart);
  await_signal(watch);
  return watch;
}

asio::io_context& EventLoop::context() { return asio_->context; }

void EventLoop::run() {
  const auto keep_running = asio::make_work_guard(asio_->context);
  asio_->context.restart();
  asio_->context.run();
}

void EventLoop::stop() { asio_->context.stop(); }

}  // namespace lockstep
