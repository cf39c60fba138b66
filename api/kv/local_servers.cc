#include "api/kv/local_servers.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <filesystem>
#include <future>
#include <thread>

#include "actors/supervisor.h"
#include "base/log.h"
#include "coordinator/directory/directory.h"
#include "devices/thread_pool.h"
#include "transport/tls_network.h"

namespace lockstep {
namespace {

constexpr std::chrono::seconds kServersStartWithin{60};

// The one that was built or installed with this library.
std::string lockstep_program() {
  if (const char* named = std::getenv("LOCKSTEP_PROGRAM")) return named;
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&lockstep_program), &library);
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::canonical(library.dli_fname, ignored).parent_path();
  for (const char* place : {"../lockstep", "../bin/lockstep", "../../bin/lockstep"}) {
    if (std::filesystem::is_regular_file(folder / place, ignored)) return (folder / place).lexically_normal();
  }
  throw failure("cannot find the program lockstep near " + folder.string(),
                "set LOCKSTEP_PROGRAM to its path");
}

}  // namespace

class LocalServers::Host {
 public:
  Host(std::size_t count, std::size_t replicas)
      : children_(count), replicas_(replicas), thread_([this] { run(); }) {}
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  ~Host() {
    loop_.post([this] { loop_.stop(); });
    thread_.join();
  }

  void wait_until_serving() const { serving_future_.get(); }
  const std::string& address() const { return address_; }
  const tls::Token& token() const { return token_; }
  std::vector<pid_t> pids() {
    const std::scoped_lock lock(mutex_);
    return pids_;
  }

 private:
  void run() {
    try {
      const std::unique_ptr<Network> network = make_network(loop_, token_, {.for_tensors = false});
      const auto directory = std::make_shared<servers::Directory>(
          loop_, [](const Crashed& crashed) { throw Error(crashed.error); }, *network,
          servers::Directory::Settings{
              "", [](const std::string& /*any*/) {},
              [](const std::string& line) {
                (line.starts_with("warning") || line.starts_with("error") ? log_line : log_debug)(line);
              }});
      network->deliver_to(directory->address<NetworkEvent>());
      address_ = network->listen("127.0.0.1:0");
      directory->tell(servers::Directory::Tick{});
      for (std::size_t seat = 0; seat < children_.size(); ++seat) start_server(seat);
      await_servers(*directory, loop_.now() + kServersStartWithin);
      loop_.run();
      children_.clear();
    } catch (...) {
      children_.clear();
      if (started_) return log_line(current_error().what());
      serving_.set_exception(std::current_exception());
    }
  }

  void start_server(std::size_t seat) {
    const std::size_t threads = std::max<std::size_t>(1, available_cores() / children_.size());
    children_[seat] =
        supervisor_->start({{"server", "--coordinator", address_, "--token-file", ChildProcess::kInputPath,
                             "--root", "/", "--name", fmt::format("server-{}", ++launched_), "--replicas",
                             std::to_string(replicas_), "--threads", std::to_string(threads)},
                            token_.text(),
                            program_},
                           {[this, seat](const ChildExit& exit) { replace(seat, exit); }});
    publish_pids();
  }

  void replace(std::size_t seat, const ChildExit& exit) {
    if (!started_) throw failure(fmt::format("{} server {}", program_, exit.how));
    if (!exit.status) return start_server(seat);
    children_[seat].reset();  // One that chose to exit would do so again.
    publish_pids();
  }

  void publish_pids() {
    const std::scoped_lock lock(mutex_);
    pids_.clear();
    for (const std::unique_ptr<Child>& child : children_) {
      if (child) pids_.push_back(child->pid());
    }
  }

  void await_servers(const servers::Directory& directory, Moment deadline) {
    if (loop_.now() > deadline) throw failure("the servers did not start within a minute");
    if (directory.view().names.size() == children_.size()) {
      started_ = true;
      return serving_.set_value();
    }
    loop_.after(std::chrono::milliseconds(5),
                [this, &directory, deadline] { await_servers(directory, deadline); });
  }

  std::string program_ = lockstep_program();
  tls::Token token_ = tls::Token::generate();
  std::vector<std::unique_ptr<Child>> children_;
  std::size_t replicas_;
  std::size_t launched_ = 0;
  std::string address_;
  bool started_ = false;
  std::promise<void> serving_;
  std::shared_future<void> serving_future_ = serving_.get_future();
  std::mutex mutex_;
  std::vector<pid_t> pids_;
  EventLoop loop_;
  std::unique_ptr<Supervisor> supervisor_ = make_supervisor(loop_);
  std::thread thread_;
};

LocalServers::LocalServers(std::size_t count, std::size_t replicas) : process_(getpid()) {
  if (count == 0 || count > servers::kMostServers)
    throw bad_input({}, fmt::format("a cluster has 1 to {} servers, not {}", servers::kMostServers, count));
  if (replicas == 0 || replicas > std::min<std::size_t>(2, count))
    throw bad_input({}, "replicas is 1, or 2 with at least two servers");
  host_ = std::make_unique<Host>(count, replicas);
  host_->wait_until_serving();
}

LocalServers::~LocalServers() {
  // The child of a fork has neither the thread nor the servers.
  if (process_ != getpid()) [[maybe_unused]]
    const Host* left = host_.release();
}

std::string LocalServers::address() const { return host_->address(); }
std::string LocalServers::token() const { return host_->token().text(); }
std::vector<pid_t> LocalServers::pids() const { return host_->pids(); }

}  // namespace lockstep
