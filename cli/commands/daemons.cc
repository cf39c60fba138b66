// How the daemons and their children start and end.

#include <fmt/format.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "api/cluster/roots.h"
#include "api/cluster/submitted_job.h"
#include "api/cluster/worker_daemon.h"
#include "api/devices/device_choice.h"
#include "api/devices/worker_processes.h"
#include "base/log.h"
#include "base/storage/folder_lock.h"
#include "base/version.h"
#include "cli/commands/cluster.h"
#include "cli/commands/commands.h"
#include "coordinator/directory/directory.h"
#include "coordinator/queue/coordinator_daemon.h"
#include "coordinator/queue/names.h"
#include "coordinator/web/access.h"
#include "coordinator/web/status_server.h"
#include "data/rows/helpers.h"
#include "devices/thread_pool.h"
#include "ops/kernels/kernels.h"
#include "transport/tls_network.h"
#include "worker/shard_server/server.h"

namespace lockstep::service {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// It waits a little, for a coordinator that has just been killed.
FolderLock lock_state(const std::string& folder) {
  std::error_code code;
  if (fs::create_directories(folder, code)) fs::permissions(folder, fs::perms::owner_all, code);
  return {folder, {{folder}, "another coordinator is using this state folder", "--state", 1s}};
}

// Jobs' logs and journals are added to and removed by number, so a folder with no queue may have none.
void refuse_foreign_state(const fs::path& folder) {
  Files& files = real_files();
  const auto refuse = [](const fs::path& path) {
    throw bad_input({path}, "the coordinator writes a file of this name, and did not write this one",
                    "move it away, or use another --state");
  };
  if (files.exists(folder / "view-key") &&
      !files.head_of(folder / "view-key").value_or("").starts_with("view-"))
    refuse(folder / "view-key");
  if (files.exists(folder / "queue.sqlite")) return;
  for (const auto& [inner, ending] : {std::pair("logs", ".log"), {"journals", ".sqlite"}}) {
    for (const std::string& name : files.list(folder / inner)) {
      const std::size_t digits = name.find_first_not_of("0123456789");
      if (digits > 0 && digits < name.size() && name.substr(digits) == ending) refuse(folder / inner / name);
    }
  }
}

// Whoever is waiting for the file sees all of it or none, and no other user ever can.
void write_secret(const std::string& path, const std::string& secret) {
  if (real_files().head_of(path) == secret + "\n") return;  // A full disk must not stop a restart.
  const mode_t mask = umask(S_IRWXG | S_IRWXO);
  real_files().replace(path, secret + "\n");
  umask(mask);
}

Token own_token(const std::string& path) {
  if (!fs::exists(path)) write_secret(path, Token::generate().text());
  return Token::from_file(path);
}

// Runs a daemon until its actor has left. The first signal asks it to, and a later one ends it at once.
class Lifetime {
 public:
  explicit Lifetime(EventLoop& loop) : loop_(loop) { static_cast<void>(std::signal(SIGPIPE, SIG_IGN)); }

  // Children die with the process, and all that matters is on the disk, so a failure need not unwind.
  Address<std::optional<Error>> on_leaving() {
    return [this](const std::optional<Error>& error) {
      if (!error) return loop_.stop();
      log_line(error->what());
      std::_Exit(exit_status(*error));
    };
  }

  int run(const Task& ask_to_leave) {
    int status = 0;
    Moment signalled_at;
    const EventLoop::Subscription signals = loop_.on_signals(stop_signals(), [&](int number) {
      if (status != 0 && is_second_request(number, loop_.now() - signalled_at)) std::_Exit(status);
      if (status != 0) return;
      status = 128 + number;
      signalled_at = loop_.now();
      ask_to_leave();
    });
    loop_.run();
    log_line("stopped");
    return status;
  }

 private:
  EventLoop& loop_;
};

void check_paths(const Json& brief) {
  std::vector<std::string> folders = brief.at("roots");
  if (const char* cache = std::getenv("LOCKSTEP_CACHE_DIR"); cache != nullptr && fs::is_directory(cache))
    folders.emplace_back(cache);
  const Roots roots(folders, "the worker");
  const std::vector<std::string> paths = brief.at("paths");
  for (const std::string& path : paths) {
    roots.root_of_folder(path, {});
    const int use = path == paths.front() ? W_OK : R_OK;  // The first is the output folder.
    // A network file system may take a moment to show what another machine has made.
    for (int tries = 0; access(path.c_str(), use) != 0; ++tries) {
      const std::string why = std::generic_category().message(errno);
      if (tries == 6)
        throw failure(fmt::format(
            "the worker cannot use {}: {}; it must share that file system with the coordinator", path, why));
      std::this_thread::sleep_for(500ms);
    }
  }
}

void work(const Json& brief) {
  try {
    check_paths(brief);
  } catch (...) {
    return tell_parent("refused", {{"error", as_json(current_error())}});
  }
  WorkerOptions options{brief.at("coordinator"), "",
                        brief.at("device"),      brief.at("threads"),
                        brief.at("member"),      brief.at("trusted_network")};
  const PeerPort port =
      choose_port({brief.at("listen"), brief.at("advertise")}, options.coordinator, brief.at("outside_host"));
  options.listen = port.listen;
  options.advertise = port.advertise;
  options.patience = 1h;  // Its daemon ends it sooner, if the job has gone on without it.
  serve_as_member(options, Token::from_text(brief.at("key"), {}, brief.at("key_name")));
  tell_parent("left");
}

void read_for_job(const Json& brief) {
  const std::string exchange = brief.at("paths").at(0);
  try {
    check_paths(brief);
  } catch (const Error&) {
    // The job's reading may be over already.
    if (fs::exists(fs::path(exchange).parent_path()) && !fs::exists(exchange)) return;
    throw;
  }
  const Roots roots(brief.at("roots"), "the worker");
  ThreadPool(brief.at("threads").get<std::size_t>()).run([&] {
    data::help_to_scan(exchange, [&](const std::string& path) { roots.root_of(path, {}); });
  });
}

void drive_with_helpers(const Json& brief) {
  data::call_helpers_with(
      [](const std::string& exchange) { tell_parent("exchange", {{"folder", exchange}}); });
  drive_job(brief);
}

std::string checked_name(const WorkerDaemonOptions& options) {
  const WorkerOptions& worker = options.worker;
  std::string name = worker.name.empty() ? fmt::format("{}-{}", host_name(), getpid()) : worker.name;
  if (!is_node_name(name)) throw bad_input({"--name"}, kNodeNameRule);
  SocketAddress::parse(worker.coordinator);
  check_port(options.port);
  return name;
}

Token awaited_token(const std::string& path, const std::string& name) {
  std::error_code unknown;
  const auto is_missing = [&] { return !fs::exists(path, unknown) && !unknown; };
  if (is_missing()) write_log({fmt::format("warning: waiting for the token in {}", path), 0, name});
  while (is_missing()) std::this_thread::sleep_for(200ms);
  return Token::from_file(path);
}

std::function<void(const std::string&)> folder_check(const Roots& roots) {
  return [roots](const std::string& folder) { roots.root_of(folder, {}); };
}

}  // namespace

int serve_as_coordinator(const CoordinatorOptions& options) {
  if (options.state.empty()) throw bad_input({"--state"}, "the folder's name is empty");
  const Roots roots(options.roots, "the coordinator");
  const SocketAddress address = listening_address(options.listen);
  check_port({.advertise = options.advertise});
  const std::string state = fs::absolute(options.state);
  const FolderLock lock = lock_state(state);
  refuse_foreign_state(state);
  const Token token =
      options.token_file.empty() ? own_token(state + "/token") : Token::from_file(options.token_file);
  if (!options.http.empty()) write_secret(state + "/view-key", view_key(token));

  EventLoop loop;
  Lifetime lifetime(loop);
  std::shared_ptr<CoordinatorDaemon> head;
  const std::unique_ptr<Network> network = make_network(
      loop, token,
      {.for_tensors = false,
       .advertise = options.advertise,
       .forward = [&](const std::string& key_name, Call& call) { return head->forward(key_name, call); }});
  const auto directory = std::make_shared<servers::Directory>(
      loop, [leave = lifetime.on_leaving()](const Crashed& crashed) { leave(crashed.error); }, *network,
      servers::Directory::Settings{state + "/servers.json", folder_check(roots), log_line});
  network->deliver_to([&](NetworkEvent event) {
    const auto* received = std::get_if<Received>(&event);
    if (received != nullptr && servers::is_for_directory(received->message))
      return directory->tell(std::move(event));
    if (received == nullptr) directory->tell(event);
    head->tell(std::move(event));
  });
  CoordinatorDaemon::Settings settings{state, roots.folders(), token, options.trusted_network,
                                       network->listen(address.text())};
  settings.advertised = !options.advertise.empty();
  if (!address.is_loopback())
    settings.outside_host = settings.advertised ? options.advertise : address.dialable().host();
  head = std::make_shared<CoordinatorDaemon>(
      loop, *network, settings, std::make_shared<QueueStore>(state + "/queue.sqlite"), lifetime.on_leaving());
  std::optional<StatusServer> page;
  if (!options.http.empty()) {
    page.emplace(options.http, token,
                 [look = head->address<CoordinatorDaemon::Look>()](std::function<void(Json)> take) {
                   look({std::move(take)});
                 });
  }

  structure_the_log();
  log_line("listening on " + settings.address);
  if (options.trusted_network)
    log_line("warning: the network is trusted, so whoever can reach a job's workers can read and alter it");
  if (page) log_line(fmt::format("the status page is at http://{}/", page->address()));
  head->tell(CoordinatorDaemon::Open{});
  directory->tell(servers::Directory::Tick{});
  const int status = lifetime.run([&] {
    log_line("stopping once each running job has saved a checkpoint; signal again to stop at once");
    head->tell(CoordinatorDaemon::Close{});
  });
  page.reset();
  network->deliver_to([](const NetworkEvent& /*late*/) {});
  return status;
}

int serve_as_worker(const WorkerDaemonOptions& options) {
  const WorkerOptions& worker = options.worker;
  const std::string name = checked_name(options);
  const Roots roots(options.roots, "the worker");
  PeerPort port = options.port;
  if (!port.listen.empty()) port.listen = listening_address(port.listen).text();
  const Token token = awaited_token(worker.token_file, name);

  structure_the_log(name);
  const ChosenDevice device = choose_device(worker.device);
  log_line(device.log_line);
  EventLoop loop;
  Lifetime lifetime(loop);
  const std::unique_ptr<Network> network = make_network(loop, token, {.for_tensors = false});
  const auto node = std::make_shared<WorkerDaemon>(
      loop, *network,
      WorkerDaemon::Settings{name, worker.coordinator, device.report,
                             worker.threads > 0 ? worker.threads : available_cores(), roots.folders(), port},
      lifetime.on_leaving());
  node->tell(WorkerDaemon::Open{});
  return lifetime.run([&] { node->tell(WorkerDaemon::Drain{}); });
}

int serve_as_server(const ServerOptions& options) {
  const auto& [worker, folders, flags] = options.node;
  const std::string name = checked_name(options.node);
  const Roots roots(folders, "the server");
  const Token token = awaited_token(worker.token_file, name);
  const PeerPort port = choose_port(flags, worker.coordinator, outside_host_by_name(worker.coordinator));

  structure_the_log(name);
  EventLoop loop;
  Lifetime lifetime(loop);
  const std::unique_ptr<Network> control = make_network(loop, token, {.for_tensors = false});
  const std::unique_ptr<Network> network =
      make_network(loop, token, {.advertise = port.advertise, .linger = servers::kLinger});
  Engine engine(loop, cpu_kernels(), worker.threads > 0 ? worker.threads : available_cores());
  const auto server = std::make_shared<servers::Server>(
      loop, *control, *network, engine,
      servers::Server::Settings{worker.coordinator,
                                {loop.random(), name, host_name(), "", build_name(), options.replicas},
                                port.listen,
                                folder_check(roots)},
      lifetime.on_leaving());
  server->tell(servers::Server::Open{});
  return lifetime.run([&] { server->tell(servers::Server::Drain{}); });
}

int serve_as_child(const std::string& role) {
  const std::map<std::string, void (*)(const Json&)> roles = {{"check", check_submission},
                                                              {"drive", drive_with_helpers},
                                                              {"probe", serve_as_probe},
                                                              {"read", read_for_job},
                                                              {"work", work}};
  if (!roles.contains(role) || !fs::is_socket(fmt::format("/dev/fd/{}", ChildProcess::kChannel)))
    throw bad_input({}, "only Lockstep itself starts this command");
  std::ofstream("/proc/self/oom_score_adj") << 1000;  // When memory runs out, a job goes and not its daemon.
  divert_log([](std::string_view text) { tell_parent("log", {{"message", without_stints(text)}}); });
  try {
    roles.at(role)(read_brief());
    return 0;
  } catch (...) {
    tell_parent("failed", {{"error", as_json(current_error())}});
    return 1;
  }
}

}  // namespace lockstep::service
