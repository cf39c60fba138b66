// The real daemons, told nonsense by a peer that holds the token. --gtest_random_seed tells other nonsense.

#include <gtest/gtest.h>

#include <csignal>
#include <regex>

#include "base/version.h"
#include "tests/simulator/dice.h"
#include "tests/cli/process.h"
#include "tests/fuzz/spoiler.h"
#include "tests/fuzz/targets.h"
#include "transport/tls_network.h"

namespace lockstep::fuzz {
namespace {

using namespace std::chrono_literals;
using testing::Process;
using testing::Words;
using testing::operator+;  // NOLINT(misc-unused-using-decls): it joins Words.

constexpr const char* kToken = "a-token-for-this-test";
constexpr const char* kJob =
    "[data]\ntrain = 'rows.csv'\nlabel = 'label'\n[model]\nkind = 'linear'\n[train]\nsteps = 3\n";

class Daemons : public ::testing::Test {
 protected:
  Daemons() {
    scratch_.write("token", kToken);
    scratch_.write("job.toml", kJob);
    scratch_.write("rows.csv", "label,x\n1,0.5\n0,0.25\n1,0.75\n0,0.125\n");
    network_->deliver_to([this](NetworkEvent event) { events_.push_back(std::move(event)); });
  }

  // Waits for such a message, and drops what came before it.
  template <class Body>
  std::pair<PeerId, Body> await(const std::function<bool(const Body&)>& fits) {
    std::optional<std::pair<PeerId, Body>> found;
    testing::wait_until("the daemon answers", [&] {
      loop_.after(1ms, [this] { loop_.stop(); });
      loop_.run();
      for (const NetworkEvent& event : std::exchange(events_, {})) {
        const auto* received = std::get_if<Received>(&event);
        const auto* body = received != nullptr ? std::get_if<Body>(&received->message) : nullptr;
        if (body != nullptr && fits(*body)) found.emplace(received->peer, *body);
      }
      if (!found && daemon_->has_ended()) throw failure("the daemon has ended:\n" + daemon_->err());
      return found.has_value();
    });
    return found.value_or(std::pair<PeerId, Body>());
  }

  template <class Body>
  Body spoilt(Body body) {
    Message message = std::move(body);
    for (std::uint64_t left = dice_.below(3); left > 0; --left) {
      const std::uint64_t place = dice_.next();
      spoil(message, place, static_cast<std::uint32_t>(dice_.next()));
    }
    return std::get<Body>(message);
  }

  // Puts a value of any type in one place, or removes one.
  void spoil_json(Json& json) {
    if (json.is_structured() && !json.empty() && !dice_.one_in(8)) {
      const auto child = std::next(json.begin(), static_cast<std::ptrdiff_t>(dice_.below(json.size())));
      if (dice_.one_in(8)) return static_cast<void>(json.erase(child));
      return spoil_json(*child);
    }
    static const Json kValues = Json::parse(
        R"([null, true, 0, 1, 2, -1, 0.5, 1e300, 9223372036854775808, 18446744073709551615, "", "x", "a\u0000b", "[=",
            "\n", [], [[]], [["x", "y"]], {}, {"id": 1}])");
    json = kValues[dice_.below(kValues.size())];
  }

  message::Request request(std::uint64_t id) {
    const std::string verb = dice_.pick(
        {"submit", "submit", "jobs", "nodes", "status", "logs", "cancel", "resume", "scale", "drain", ""});
    Json arguments = {{"id", dice_.between(1, 4)}, {"number", dice_.below(4)}, {"node", "impostor"}};
    if (verb == "submit") {
      const std::string name = "out-" + std::to_string(id);
      arguments = {{"key", name},
                   {"priority", 0},
                   {"job",
                    {{"path", scratch_.path("job.toml")},
                     {"text", kJob},
                     {"overrides", Json::array({Json::array({"output.dir=" + name, "--out"})})},
                     {"folder", scratch_.path()},
                     {"home", scratch_.path()},
                     {"resume", false},
                     {"force", false}}}};
    }
    if (!dice_.one_in(3)) spoil_json(arguments);
    std::string text = arguments.dump();
    if (dice_.one_in(10)) text.resize(dice_.below(text.size()));
    if (dice_.one_in(50)) text = std::string(100'000, '[') + std::string(100'000, ']');
    return {id, verb, text};
  }

  testing::Scratch scratch_;
  sim::Dice dice_{static_cast<std::uint64_t>(GTEST_FLAG_GET(random_seed))};
  EventLoop loop_;
  std::vector<NetworkEvent> events_;
  std::unique_ptr<Network> network_ =
      make_network(loop_, Token::from_text(kToken, {}), {.for_tensors = false});
  std::unique_ptr<Process> daemon_;
};

TEST_F(Daemons, TheCoordinatorAnswersEveryRequestAndThenTrains) {
  daemon_ = std::make_unique<Process>(
      scratch_, Words{"coordinator", "--listen", "127.0.0.1:0", "--state", "state", "--token-file", "token"});
  std::string address;
  testing::wait_until("it listens", [&] {
    const std::string log = daemon_->err();
    std::smatch match;
    if (std::regex_search(log, match, std::regex(R"(127\.0\.0\.1:\d+(?="))"))) address = match.str();
    return !address.empty();
  });

  const std::vector<Message> strays = real_messages();
  const PeerId client = network_->connect(address);
  PeerId impostor = 0;
  std::size_t results = 0;
  constexpr std::uint64_t kRounds = 200;
  for (std::uint64_t round = 1; round <= kRounds; ++round) {
    const message::Standing standing{
        {.stint = dice_.below(3), .job = dice_.below(5), .member = "impostor#1", .key = "k"},
        dice_.one_in(2),
        dice_.one_in(10),
        dice_.one_in(4),
        dice_.pick({"", "a cause"})};
    if (round % 15 == 1) {
      network_->close(impostor);
      impostor = network_->connect(address);
      auto enlist =
          spoilt(message::Enlist{"impostor", 1, "host", build_name(), "cpu/any", "cpu", 1, "", standing});
      network_->send(impostor, std::move(enlist));
    }
    network_->send(impostor,
                   dice_.one_in(8) ? strays[dice_.below(strays.size())] : Message(spoilt(standing)));
    network_->send(client, request(round));
    const message::Reply reply =
        await<message::Reply>([&](const auto& each) { return each.id == round; }).second;
    results += Json::parse(reply.body).count("result");
  }
  EXPECT_GT(results, kRounds / 5);
  EXPECT_LT(results, kRounds);

  network_->close(impostor);
  const Words access = {"--coordinator", address, "--token-file", "token"};
  for (const Json& job : testing::succeed(scratch_, Words{"jobs", "--json"} + access).json())
    testing::succeed(scratch_, Words{"cancel", job.at("id").dump()} + access);
  const Process worker(scratch_, Words{"worker", "--threads", "1"} + access);
  testing::succeed(scratch_, Words{"submit", "job.toml", "--out", "last", "--wait"} + access);
  daemon_->signal(SIGTERM);
  EXPECT_EQ(daemon_->finish().status, 128 + SIGTERM);
}

TEST_F(Daemons, AWorkerOutlivesAnyDuty) {
  const std::string address = network_->listen("127.0.0.1:0");
  daemon_ = std::make_unique<Process>(
      scratch_, Words{"worker", "--threads", "1", "--coordinator", address, "--token-file", "token"});
  const PeerId worker = await<message::Enlist>([](const auto& /*any*/) { return true; }).first;

  const std::vector<Message> strays = real_messages();
  for (std::uint64_t round = 1; round <= 60; ++round) {
    auto duty = spoilt(message::Duty{round, 1, "member#1", kToken, {scratch_.path("rows.csv")}});
    // It dials nothing but this test, and is not sent away.
    duty.outside_host.clear();
    duty.drain = false;
    network_->send(worker, duty);
    await<message::Standing>([&](const auto& standing) { return standing.duty.stint == duty.stint; });
    const Message& stray = strays[dice_.below(strays.size())];
    if (!std::holds_alternative<message::Dismiss>(stray)) network_->send(worker, stray);
  }
  network_->send(worker, message::Duty{.drain = true});
  await<message::Standing>([](const auto& standing) { return standing.draining; });
  EXPECT_EQ(daemon_->finish().status, 0);
}

}  // namespace
}  // namespace lockstep::fuzz
