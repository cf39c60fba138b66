#include "actors/child_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "actors/stop_signals.h"
#include "base/error.h"
#include "base/storage/descriptor.h"

namespace lockstep {
namespace {

constexpr int kInput = 3;
constexpr const char* kSelf = "/proc/self/exe";

// By its own name if that is still this program, so that process lists show it.
std::string own_program() {
  std::error_code ignored;
  const std::filesystem::path path = std::filesystem::read_symlink(kSelf, ignored);
  return std::filesystem::equivalent(path, kSelf, ignored) ? path.string() : kSelf;
}

storage::Descriptor memory_holding(const std::string& text) {
  storage::Descriptor memory(memfd_create("input", MFD_CLOEXEC));
  if (!memory.is_open() ||
      pwrite(memory.get(), text.data(), text.size(), 0) != static_cast<ssize_t>(text.size()))
    throw os_failure("write", "a child process's input");
  return memory;
}

// Runs between fork and exec, so it makes only system calls.
[[noreturn]] void become_child(pid_t parent, std::array<int, 3> given, char* const* arguments) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  setpgid(0, 0);  // Ctrl-C is for the parent, which saves first.
  // Each moves out of the way first, since it may have another's number.
  for (int& descriptor : given) descriptor = fcntl(descriptor, F_DUPFD, ChildProcess::kExtraDescriptor + 1);
  for (int number = kInput; number <= ChildProcess::kExtraDescriptor; ++number) {
    if (dup2(given[number - kInput], number) < 0) close(number);
  }
  closefrom(ChildProcess::kExtraDescriptor + 1);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  execv(arguments[0], arguments);
  _exit(127);
}

std::string describe_exit(int status) {
  if (WIFSIGNALED(status))
    return fmt::format("was killed by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
  return fmt::format("exited with status {}", WEXITSTATUS(status));
}

}  // namespace

ChildProcess::ChildProcess(const ChildCommand& command, int channel) {
  std::vector<std::string> arguments = command.arguments;
  arguments.insert(arguments.begin(), command.program.empty() ? own_program() : command.program);
  std::vector<char*> words;
  words.reserve(arguments.size() + 1);
  for (std::string& word : arguments) words.push_back(word.data());
  words.push_back(nullptr);
  const storage::Descriptor memory = memory_holding(command.input);
  const pid_t parent = getpid();
  // Until its exec the child has this process's handlers, which would take its signals for their own.
  const std::vector<int>& handled = stop_signals();
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pid_ = fork();
  for (const int number : handled) {
    if (pid_ == 0) static_cast<void>(std::signal(number, SIG_DFL));
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (pid_ == 0) become_child(parent, {memory.get(), channel, command.extra_descriptor}, words.data());
  if (pid_ < 0) throw os_failure("start", "a child process");
}

ChildProcess::~ChildProcess() {
  signal(SIGKILL);
  reap(0);
}

void ChildProcess::signal(int number) const {
  if (!exit_) kill(pid_, number);
}

std::chrono::nanoseconds ChildProcess::time_starved() const {
  std::int64_t running = 0;
  std::int64_t waiting = 0;
  std::ifstream(fmt::format("/proc/{}/schedstat", pid_)) >> running >> waiting;
  return std::chrono::nanoseconds(waiting);
}

std::optional<ChildExit> ChildProcess::poll() {
  reap(WNOHANG);
  return exit_;
}

ChildExit ChildProcess::wait() {
  reap(0);
  return exit_.value_or(ChildExit{});
}

void ChildProcess::reap(int options) {
  int status = 0;
  rusage usage{};
  if (exit_ || TEMP_FAILURE_RETRY(wait4(pid_, &status, options, &usage)) == 0) return;
  exit_ = {fmt::format("(pid {}) {}", pid_, describe_exit(status)),
           WIFEXITED(status) ? std::optional(WEXITSTATUS(status)) : std::nullopt,
           static_cast<std::uint64_t>(usage.ru_maxrss) * 1024};
}

}  // namespace lockstep
