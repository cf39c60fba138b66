#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

struct ChildCommand {
  std::vector<std::string> arguments;
  // It reads this from ChildProcess::kInputPath, so it stays out of process lists, environments and files.
  std::string input;
  std::string program;  // Empty for this same program. A library, which is not the program, must name it.
  int extra_descriptor = -1;  // It gets this as ChildProcess::kExtraDescriptor.
};

struct ChildExit {
  std::string how;            // For people, such as "(pid 71) was killed by signal 9 (Killed)".
  std::optional<int> status;  // None if a signal killed it.
  std::uint64_t peak_bytes = 0;
};

// The system's side of a Supervisor's child. It outlives neither this object nor the thread that made it.
class ChildProcess {
 public:
  // Where the child finds what it is given.
  static constexpr const char* kInputPath = "/dev/fd/3";
  static constexpr int kChannel = 4;
  static constexpr int kExtraDescriptor = 5;

  ChildProcess(const ChildCommand& command, int channel);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  pid_t pid() const { return pid_; }
  // Does nothing once it has been reaped.
  void signal(int number) const;
  std::chrono::nanoseconds time_starved() const;
  // Nothing while it runs.
  std::optional<ChildExit> poll();
  ChildExit wait();

 private:
  void reap(int options);

  pid_t pid_ = 0;
  std::optional<ChildExit> exit_;
};

}  // namespace lockstep
