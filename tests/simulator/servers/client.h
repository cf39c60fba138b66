#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "api/kv/rpc_client.h"
#include "tests/simulator/servers/audit.h"

namespace lockstep::sim::servers {

using lockstep::servers::Access;
using lockstep::servers::Call;
using lockstep::servers::Change;
using lockstep::servers::Routing;
using lockstep::servers::RpcClient;

inline constexpr const char* kDirectoryAddress = "coordinator:7700";

// A user's program on the real RpcClient. Where the user's threads would wait, it passes on what comes next.
class Client : private RpcClient::Listener {
 public:
  Client(World& world, Process& process, const Scenario& scenario, Audit& audit);

 protected:
  using Ids = std::vector<std::uint64_t>;
  using OnError = std::function<void(const Status&)>;

  // Each of these ends in `then` or, with an error that the audit has seen, in on_error().
  void ask(Change change, Task then);
  void measure(const TensorSpec& spec, std::function<void(std::uint64_t step)> then);
  // `if_over` takes the place of the error of a pull for a step that is over.
  void pull(const TensorSpec& spec, const Ids& ids, std::optional<std::uint64_t> step,
            std::function<void(std::vector<float>)> then, Task if_over = {});
  void push(const TensorSpec& spec, const Ids& ids, const std::vector<float>& gradient, Access turn,
            Task then);
  void assign(const TensorSpec& spec, const Ids& ids, Task then);
  void list(const TensorSpec& spec, std::function<void(const Ids&)> then);
  void say_goodbye() { rpc_->say_goodbye(); }

  // Runs `then` after as long as some work of the user's takes.
  void after_work(Task then) { process_.after(process_.task_time() + scenario_.think_time, std::move(then)); }
  const Routing& routing() const { return *routing_; }

  // These run as tasks of their own.
  virtual void on_view() = 0;
  virtual void on_error(const Status& status) = 0;

  Process& process_;
  Dice& dice_;
  const Scenario& scenario_;
  Audit& audit_;

 private:
  struct Waiter {
    std::function<void(const Call&)> then;
    Task if_over;
  };

  void access(const TensorSpec& spec, const Access& access, const Ids& ids,
              const std::vector<float>& gradient, Waiter waiter);
  void start(const std::shared_ptr<Call>& call, Waiter waiter);
  void fail(const std::string& call, const Status& status);

  void on_routing(std::shared_ptr<const Routing> routing) override;
  void on_progress(bool /*moving*/, bool /*saving*/) override {}
  void on_holdup(std::string /*holdup*/) override {}
  void on_news(Call& /*call*/, std::string /*news*/) override {}
  void on_done(const std::shared_ptr<Call>& call, const Status& status) override;

  std::shared_ptr<const Routing> routing_ = std::make_shared<Routing>(View{});
  std::map<const Call*, Waiter> waiters_;
  std::shared_ptr<RpcClient> rpc_;
};

}  // namespace lockstep::sim::servers
