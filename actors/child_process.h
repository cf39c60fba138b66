#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

// The signals that ask a process to save its work and stop. SIGHUP is one, unless `nohup` has had it ignored.
const std::vector<int>& stop_signals();

// This same program, as a child that cannot outlive this process or this object.
class ChildProcess {
 public:
  // Where the child finds its input, which so stays out of process lists, environments and files.
  static constexpr const char* kInputPath = "/dev/fd/3";
  // The descriptors that it is given, in order.
  static constexpr int kChannel = 4;
  static constexpr int kSecondChannel = 5;

  struct Exit {
    std::string how;  // Such as "(pid 71) was killed by signal 9 (Killed)".
    std::uint64_t peak_bytes = 0;
    std::optional<int> status;  // None if a signal killed it.
  };

  // Call it from the main thread: a child is told when the thread that started it ends.
  // A library, which is not the program, says where that is.
  ChildProcess(std::vector<std::string> arguments, const std::string& input,
               std::array<int, 2> channels = {-1, -1}, const std::string& program = {});
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  pid_t pid() const { return pid_; }
  // Does nothing once it has been reaped.
  void signal(int number) const;
  // How long its main thread has been ready to run, and has had to wait for a core.
  std::chrono::nanoseconds time_starved() const;
  // Nothing while it runs.
  std::optional<Exit> poll();
  Exit wait();

 private:
  void reap(int options);

  pid_t pid_ = 0;
  std::optional<Exit> exit_;
};

}  // namespace lockstep
