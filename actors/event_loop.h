#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "actors/runtime.h"

namespace boost::asio {
class io_context;
}

namespace lockstep {

// The real runtime, on Boost.Asio. Tasks run on the thread that calls run(), which sleeps while there are
// none.
class EventLoop final : public Runtime {
 public:
  // Lasts while its subscription should. Destroy it on the loop's thread, before the loop; its own task may.
  using Subscription = std::shared_ptr<void>;

  EventLoop();
  ~EventLoop() override;

  Moment now() const override;
  void post(Task task) override;
  void after(Duration delay, Task task) override;
  std::unique_ptr<WorkQueue> make_queue(const std::string& name) override;
  lockstep::storage::Files& files() override;
  std::uint64_t random() override;

  // Runs `task` once, when `descriptor` can be read; at once if it already can.
  // The descriptor stays the caller's, and must outlive the watch.
  class Watch {
   public:
    virtual ~Watch() = default;
    virtual void when_readable(Task task) = 0;
  };
  // Destroying the watch drops a task that has not run.
  std::unique_ptr<Watch> watch(int descriptor);

  [[nodiscard]] Subscription on_signals(const std::vector<int>& signals, std::function<void(int)> handler);

  // For Asio's own sockets, which must go before the loop.
  boost::asio::io_context& context();

  // Returns after stop(), and may be called again. An exception from a task passes through.
  void run();
  // Safe from any thread.
  void stop();

 private:
  struct Asio;
  std::unique_ptr<Asio> asio_;
};

}  // namespace lockstep
