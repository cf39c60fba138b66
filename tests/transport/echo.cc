// A peer for the tests: dials the address in its argument, says hello, and sends back whatever it gets.
// Given "as-nobody" too, it runs as that user; given "trusted", on a trusted network.
#include <grp.h>
#include <unistd.h>

#include "base/log.h"
#include "transport/tls_network.h"

int main(int count, char** arguments) try {
  using namespace lockstep;
  require(count >= 2, "an address is given");
  const std::string manner = count > 2 ? arguments[2] : "";
  const tls::Token token = tls::Token::from_file("/dev/stdin");
  if (manner == "as-nobody") {
    constexpr unsigned kNobody = 65534;
    require(setgroups(0, nullptr) == 0 && setgid(kNobody) == 0 && setuid(kNobody) == 0,
            "root can become nobody");
  }
  EventLoop loop;
  const auto network = make_network(loop, token, {.trusted = manner == "trusted"});
  network->deliver_to([&](NetworkEvent event) {
    loop.post([&, event = std::move(event)] {
      const auto* received = std::get_if<Received>(&event);
      if (received == nullptr) return loop.stop();
      network->send(received->peer, received->message);
    });
  });
  network->send(network->connect(arguments[1]), message::Hello{.name = "echo"});
  loop.run();
  return 0;
} catch (const std::exception& error) {
  lockstep::log_line(error.what());
  return 1;
}
