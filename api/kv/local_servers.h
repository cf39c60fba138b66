#pragma once

#include <sys/types.h>

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

namespace lockstep {

// A directory on a thread of its own, and `lockstep server`s as that thread's children, so that they end with
// it.
class LocalServers {
 public:
  // Returns once all serve.
  LocalServers(std::size_t count, std::size_t replicas);
  LocalServers(const LocalServers&) = delete;
  LocalServers& operator=(const LocalServers&) = delete;
  ~LocalServers();

  std::string address() const;
  std::string token() const;
  std::vector<pid_t> pids() const;

 private:
  class Host;
  pid_t process_;
  std::unique_ptr<Host> host_;
};

}  // namespace lockstep
