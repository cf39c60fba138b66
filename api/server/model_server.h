#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace lockstep::server {

struct ServerOptions {
  std::string listen = "127.0.0.1:8000";
  std::string name = "model";
  std::optional<std::string> watch;
  std::optional<std::string> token_file;
  std::uint32_t most_requests_per_s = 100'000;
};

// Serves a model by the Open Inference Protocol, as docs/reference/serve.md has it, on threads of its own.
class ModelServer {
 public:
  ModelServer(const std::string& model, const ServerOptions& options);
  ~ModelServer();

  // HOST:PORT, with the port that it got.
  std::string address() const;
  // From now on it says that it is not ready. It returns once no
  // request has come for a moment and all are answered, or after a few seconds.
  void drain();

 private:
  class Site;
  std::unique_ptr<Site> site_;
};

}  // namespace lockstep::server
