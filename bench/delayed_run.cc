// `lockstep run --force --json`, with DELAY_US microseconds added to every message from one worker to
// another. Usage: delayed_run JOB.toml [KEY=VALUE]...

#include <cstdlib>
#include <deque>
#include <iostream>
#include <map>

#include "api/devices/worker_process.h"
#include "base/log.h"
#include "cli/commands/commands.h"
#include "transport/messages/network.h"
#include "transport/tls/token.h"

namespace lockstep {
namespace {

class DelayedNetwork final : public Network {
 public:
  DelayedNetwork(Runtime& runtime, std::unique_ptr<Network> network, std::string coordinator, Duration delay)
      : runtime_(runtime),
        network_(std::move(network)),
        coordinator_address_(std::move(coordinator)),
        delay_(delay) {}

  void deliver_to(Address<NetworkEvent> receiver) override {
    network_->deliver_to([this, receiver = std::move(receiver)](NetworkEvent event) {
      if (std::visit([](const auto& typed) { return typed.peer; }, event) == coordinator_)
        return receiver(std::move(event));
      // Timers that end together may fire in any order, so each takes the oldest.
      delayed_.push_back(std::move(event));
      runtime_.after(delay_, [this, receiver] {
        receiver(std::move(delayed_.front()));
        delayed_.pop_front();
      });
    });
  }

  PeerId connect(const std::string& address) override {
    const PeerId peer = network_->connect(address);
    if (address == coordinator_address_) coordinator_ = peer;
    return peer;
  }

  std::string listen(const std::string& address) override { return network_->listen(address); }
  void send(PeerId peer, Message message) override { network_->send(peer, std::move(message)); }
  void close(PeerId peer) override { network_->close(peer); }

 private:
  Runtime& runtime_;
  std::unique_ptr<Network> network_;
  std::string coordinator_address_;
  Duration delay_;
  PeerId coordinator_ = 0;
  std::deque<NetworkEvent> delayed_;
};

// `run` starts its workers from this same program.
int serve(const std::vector<std::string>& words, Duration delay) {
  std::map<std::string, std::string> flags;
  for (std::size_t i = 1; i + 1 < words.size(); i += 2) flags[words[i]] = words[i + 1];
  const devices::WorkerOptions options{flags.at("--coordinator"), flags.at("--token-file"),
                                       flags.at("--device"), std::stoul(flags.at("--threads")),
                                       flags.at("--name")};
  return devices::serve_as_member(options, tls::Token::from_file(options.token_file),
                                  [&](Runtime& runtime, std::unique_ptr<Network> network) {
                                    return std::make_unique<DelayedNetwork>(runtime, std::move(network),
                                                                            options.coordinator, delay);
                                  });
}

int run_delayed(const std::vector<std::string>& words) {
  const char* delay = std::getenv("DELAY_US");
  if (words.empty() || delay == nullptr)
    throw bad_input({}, "use: DELAY_US=N delayed_run JOB.toml [KEY=VALUE]...");
  if (words[0] == "worker") return serve(words, std::chrono::microseconds(std::stoul(delay)));
  JobSource source{words[0]};
  for (std::size_t i = 1; i < words.size(); ++i) source.overrides.push_back({words[i], words[i]});
  return run_job(source, run::EarlierRun::kReplace, {std::cout, true});
}

}  // namespace
}  // namespace lockstep

int main(int count, char** words) {
  try {
    return lockstep::run_delayed({words + 1, words + count});
  } catch (...) {
    lockstep::log_line(lockstep::current_error().what());
    return 1;
  }
}
