#include "tests/cli/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <thread>

#include "base/storage/descriptor.h"

namespace lockstep::testing {
namespace {

using namespace std::chrono_literals;

// Empty if the process has gone meanwhile.
std::string process_file(const std::string& pid, const char* name) {
  std::ostringstream content;
  content << std::ifstream("/proc/" + pid + "/" + name).rdbuf();
  return content.str();
}

// 0 for a process that has ended, reaped or not.
pid_t parent_of(const std::string& pid) {
  const std::string stat = process_file(pid, "stat");
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  char state = 'Z';
  pid_t parent = 0;
  fields >> state >> parent;
  return state == 'Z' ? 0 : parent;
}

Words split(const std::string& text, char separator) {
  Words pieces;
  std::istringstream stream(text);
  for (std::string piece; std::getline(stream, piece, separator);) pieces.push_back(piece);
  return pieces;
}

}  // namespace

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Words lines_of(const std::string& text) { return split(text, '\n'); }

void wait_until(const std::string& what, const std::function<bool()>& holds) {
  const auto deadline = std::chrono::steady_clock::now() + 120s;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) throw failure("gave up waiting for " + what);
    std::this_thread::sleep_for(5ms);
  }
}

bool is_running(pid_t pid) { return parent_of(std::to_string(pid)) != 0; }

Process::Process(const Scratch& scratch, const Words& arguments, sighandler_t on_hangup) {
  Words command = Words{LOCKSTEP_PROGRAM} + arguments;
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  const storage::Descriptor out(open(streams_.write("out", "").c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  const storage::Descriptor err(open(streams_.write("err", "").c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  const std::string folder = scratch.path();
  setenv("LOCKSTEP_CACHE_DIR", scratch.path("cache").c_str(), 1);

  pid_ = fork();
  if (pid_ < 0) throw os_failure("start", command[0]);
  if (pid_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  static_cast<void>(std::signal(SIGHUP, on_hangup));
  dup2(out.get(), STDOUT_FILENO);
  dup2(err.get(), STDERR_FILENO);
  if (chdir(folder.c_str()) == 0) execv(words[0], words.data());
  _exit(127);
}

Process::~Process() {
  if (status_) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Process::signal(int number) const {
  if (!status_) kill(pid_, number);
}

bool Process::has_ended() {
  if (int status = 0; !status_ && waitpid(pid_, &status, WNOHANG) == pid_)
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  return status_.has_value();
}

Finished Process::finish() {
  wait_until("the program to end", [&] { return has_ended(); });
  return {status_.value_or(0), streams_.read("out"), err()};
}

std::map<std::string, pid_t> Process::workers() const {
  std::map<std::string, pid_t> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::string pid = entry.path().filename();
    if (pid.find_first_not_of("0123456789") != std::string::npos || parent_of(pid) != pid_) continue;
    const Words command = split(process_file(pid, "cmdline"), '\0');
    const auto flag = std::ranges::find(command, "--name");
    if (command.end() - flag > 1) found[flag[1]] = std::stoi(pid);
  }
  for (const auto& [name, pid] : found) children_seen_.insert(pid);
  return found;
}

Words Process::remains() const {
  std::set<pid_t> family = children_seen_;
  family.insert(pid_);
  Words left;
  for (const pid_t pid : family) {
    if (is_running(pid)) left.push_back("process " + std::to_string(pid));
  }
  return left;
}

Finished run_program(const Scratch& scratch, const Words& arguments) {
  return Process(scratch, arguments).finish();
}

Finished succeed(const Scratch& scratch, const Words& arguments) {
  Finished finished = run_program(scratch, arguments);
  if (finished.status != 0)
    throw failure("the program ended with " + std::to_string(finished.status) + ":\n" + finished.err);
  return finished;
}

}  // namespace lockstep::testing
