#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "actors/event_loop.h"
#include "api/kv/rpc_client.h"
#include "transport/tls/token.h"

namespace lockstep::servers {

// A call that failed, with the code of its status.
struct StatusError : std::runtime_error {
  explicit StatusError(const Status& status) : std::runtime_error(status.text), code(status.code) {}
  Status::Code code;
};

// A client's connection to a cluster: a thread for its RpcClient, and the waiting that its own threads do.
// Every call is safe from any thread, and throws StatusError.
class Session final : private RpcClient::Listener {
 public:
  struct Settings {
    std::string directory;
    Duration timeout{};
    Task while_waiting;  // It runs about ten times a second, and may throw.
  };

  // Returns once the directory has answered.
  static std::shared_ptr<Session> open(Settings settings, const tls::Token& token);
  ~Session() override;

  // Waits for pushes that are on their way, and ends the connection even if that throws.
  void close();

  std::shared_ptr<const Routing> routing();
  // A push waits here while too many are on their way.
  void start(const std::shared_ptr<Call>& call);
  bool is_done(const Call& call);
  // After a timeout the call goes on.
  void wait(Call& call);
  // Does nothing to a push, or to a call that is done.
  void cancel(const std::shared_ptr<Call>& call);
  // Starts it and waits, and cancels it if that fails.
  void perform(const std::shared_ptr<Call>& call);
  // Waits for the pushes that were started before, and throws the first failure that nobody has heard of.
  void flush();
  // For when what they were pushed to has been replaced.
  void forget_lost_pushes();

 private:
  using Lock = std::unique_lock<std::mutex>;

  // Between the client's own threads and the RpcClient's.
  struct Shared {
    std::mutex mutex;
    std::condition_variable changed;

    std::shared_ptr<const Routing> routing = std::make_shared<Routing>(View{});
    bool greeted = false;
    Status ended;  // Once it is set, no call can succeed.
    std::string holdup;
    // Each grows while servers do that long work, which so does not count against a timeout.
    std::uint64_t moves = 0;
    std::uint64_t saves = 0;

    std::set<std::shared_ptr<Call>> pushes;  // Those that are on their way.
    std::size_t push_floats = 0;
    std::vector<std::shared_ptr<Call>> failed_pushes;  // The first few.
  };

  Session(Settings settings, const tls::Token& token);
  void run(const tls::Token& token);
  void end(const Status& why);
  Lock lock();
  // `call` is what the wait is for, or null for the greeting.
  void await(Lock& held, const Call* call, Duration limit, const std::function<bool()>& ready);

  void on_routing(std::shared_ptr<const Routing> routing) override;
  void on_progress(bool moving, bool saving) override;
  void on_holdup(std::string holdup) override;
  void on_news(Call& call, std::string news) override;
  void on_done(const std::shared_ptr<Call>& call, const Status& status) override;

  Settings settings_;
  pid_t process_;
  Shared shared_;
  EventLoop loop_;
  Address<RpcClient::Start> start_;
  Address<RpcClient::Cancel> cancel_;
  std::once_flag joined_;
  std::thread thread_;
};

}  // namespace lockstep::servers
