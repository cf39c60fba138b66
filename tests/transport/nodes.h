#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>

#include "tests/support/scratch.h"
#include "tests/transport/child.h"
#include "transport/tls_network.h"

// What the tests of the real network share.
namespace lockstep::testing {

inline constexpr const char* kAnyPort = "127.0.0.1:0";

// A network and all that it has delivered.
struct Node {
  Node(EventLoop& loop, const tls::Token& token, NetworkOptions options = {}) {
    // Nodes share a thread, so none can answer another's destructor.
    options.exit_time = std::chrono::milliseconds(1);
    network = make_network(loop, token, options);
    network->deliver_to([this](NetworkEvent event) {
      if (auto* message = std::get_if<Received>(&event)) {
        received.push_back(std::move(*message));
      } else {
        ends.push_back(std::get<Disconnected>(event));
      }
    });
  }

  // Returns its id for the peer.
  PeerId call(const std::string& address, Message message = message::Heartbeat{}) const {
    const PeerId peer = network->connect(address);
    network->send(peer, std::move(message));
    return peer;
  }

  void forget() {
    received.clear();
    ends.clear();
  }

  std::vector<Received> received;
  std::vector<Disconnected> ends;
  std::unique_ptr<Network> network;
};

class Nodes : public ::testing::Test {
 protected:
  void run_for(Duration time) {
    loop.after(time, [this] { loop.stop(); });
    loop.run();
  }

  void run_until(const std::function<bool()>& done) {
    const Moment deadline = loop.now() + std::chrono::seconds(30);
    while (!done()) {
      if (loop.now() > deadline) throw failure("what the test waits for did not happen");
      run_for(std::chrono::milliseconds(1));
    }
  }

  void await_messages(const Node& node, std::size_t count) {
    run_until([&] { return node.received.size() >= count; });
  }

  std::string cause_of_end(const Node& node) {
    run_until([&] { return !node.ends.empty(); });
    return node.ends[0].cause;
  }

  EventLoop loop;
  tls::Token token = tls::Token::generate();
};

}  // namespace lockstep::testing
