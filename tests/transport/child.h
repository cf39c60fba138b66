#pragma once

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/storage/descriptor.h"
#include "transport/tls/token.h"

namespace lockstep::testing {

// A process that reads the token from its standard input, and dies with this object or this process.
class Child {
 public:
  Child(std::vector<std::string> command, const tls::Token& token) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw os_failure("create", "a pipe");
    const storage::Descriptor reading(ends[0]);
    const storage::Descriptor writing(ends[1]);
    const std::string& secret = token.text();
    if (write(writing.get(), secret.data(), secret.size()) < 0) throw os_failure("write", "a pipe");
    std::vector<char*> arguments(command.size() + 1);
    for (std::size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();

    pid_ = fork();
    if (pid_ < 0) throw os_failure("start", command[0]);
    if (pid_ > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(reading.get(), STDIN_FILENO);
    closefrom(STDERR_FILENO + 1);
    execv(arguments[0], arguments.data());
    _exit(1);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    signal(SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  pid_t pid() const { return pid_; }
  void signal(int number) const { kill(pid_, number); }

 private:
  pid_t pid_ = 0;
};

}  // namespace lockstep::testing
