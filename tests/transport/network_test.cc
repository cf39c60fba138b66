// Connections between peers that hold the token, over each thing that can carry them.

#include <fmt/format.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/resource.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "tests/transport/nodes.h"
#include "transport/ucx/medium.h"
#include "transport/ucx/ucx_links.h"

namespace lockstep::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

message::Pull numbered(std::uint64_t step, std::size_t count) {
  const auto ids = Array<std::uint64_t>::allocate(count);
  std::iota(ids.begin(), ids.end(), step << 32U);
  return {.step = step, .ids = {ids, ids.slice(0, count / 3)}};
}

bool is_numbered(const Received& received, std::uint64_t step, std::size_t count) {
  const auto& pull = std::get<message::Pull>(received.message);
  return pull.step == step && std::ranges::equal(pull.ids, numbered(step, count).ids, std::ranges::equal);
}

struct TcpSocket {
  sockets::SocketAddress address;
  bool listens = false;
  std::uint64_t bytes_received = 0;
};

std::vector<TcpSocket> own_tcp_sockets() {
  std::vector<TcpSocket> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int socket = std::stoi(entry.path().filename());
    tcp_info info{};
    socklen_t size = sizeof info;
    constexpr int kListening = 10;
    if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) == 0)
      found.push_back({sockets::SocketAddress::local_end(socket), info.tcpi_state == kListening,
                       info.tcpi_bytes_received});
  }
  return found;
}

std::size_t queues_mapped_by(pid_t pid) {
  std::ifstream maps(fmt::format("/proc/{}/maps", pid));
  std::size_t count = 0;
  for (std::string line; std::getline(maps, line);)
    count += line.find("/dev/shm/") == std::string::npos ? 0 : 1;
  return count;
}

// For the time of a test.
class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  ~Variable() { unsetenv(name_); }

 private:
  const char* name_;
};

enum class Carrier : std::uint8_t { kTls, kSharedMemory, kUcxTcp };

class NetworkTest : public Nodes, public ::testing::WithParamInterface<Carrier> {
 protected:
  static bool trusted() { return GetParam() == Carrier::kUcxTcp; }

  // Starts another process that calls the server, and returns the server's id for it.
  PeerId start_echo(const std::string& manner = trusted() ? "trusted" : "") {
    echo = std::make_unique<Child>(std::vector<std::string>{LOCKSTEP_ECHO, address, manner}, token);
    await_messages(server, 1);
    return std::exchange(server.received, {})[0].peer;
  }

  std::uint64_t bytes_received_over_tls() const {
    std::uint64_t bytes = 0;
    for (const TcpSocket& socket : own_tcp_sockets())
      bytes += socket.address.text() == address ? socket.bytes_received : 0;
    return bytes;
  }

  // Whether a message's echo comes some other way than over TLS.
  bool echoes_over_ucx(PeerId peer) {
    const std::uint64_t before = bytes_received_over_tls();
    server.network->send(peer, numbered(1, 1000));
    await_messages(server, 1);
    EXPECT_TRUE(is_numbered(std::exchange(server.received, {})[0], 1, 1000));
    return bytes_received_over_tls() == before;
  }

  PeerId start_busy_echo() {
    const PeerId peer = start_echo();
    run_until([&] { return echoes_over_ucx(peer) || GetParam() == Carrier::kTls; });
    return peer;
  }

  void expect_to_stay_on_tls(PeerId peer) {
    for (int round = 0; round < 100; ++round) ASSERT_FALSE(echoes_over_ucx(peer)) << round;
  }

  // Connects the client, and lets the connection move to UCX.
  PeerId call_and_settle() {
    const PeerId peer = client.call(address);
    await_messages(server, 1);
    for (int turn = 0; turn < 50; ++turn) run_for(1ms);
    server.received.clear();
    return peer;
  }

  // Without a trusted network, a site's choice of TCP leaves UCX with nothing.
  Variable ucx_tls{"UCX_TLS", GetParam() == Carrier::kSharedMemory ? "all" : "tcp"};
  NetworkOptions options{.trusted = trusted(), .ucx_after_parts = 0};
  Node server{loop, token, options};
  Node client{loop, token, options};
  std::string address = server.network->listen(kAnyPort);
  std::unique_ptr<Child> echo;
};

std::string name_of_case(const ::testing::TestParamInfo<Carrier>& info) {
  return std::array{"Tls", "SharedMemory", "UcxTcp"}.at(info.index);
}

INSTANTIATE_TEST_SUITE_P(, NetworkTest,
                         ::testing::Values(Carrier::kTls, Carrier::kSharedMemory, Carrier::kUcxTcp),
                         name_of_case);

// The connection moves to UCX somewhere among them.
TEST_P(NetworkTest, MessagesOfAllSizesComeBackInOrderFromAnotherProcess) {
  const PeerId peer = start_echo();
  std::seed_seq seed{1};
  std::mt19937 random(seed);
  std::vector<std::size_t> counts;
  while (counts.size() < 600) counts.push_back(random() % (std::size_t{1} << (random() % 17)));
  counts.front() = counts.back() = std::size_t{4} << 20;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    server.network->send(peer, numbered(i, counts[i]));
    if (i > 20) await_messages(server, i - 20);
  }
  await_messages(server, counts.size());
  for (std::size_t i = 0; i < counts.size(); ++i)
    ASSERT_TRUE(is_numbered(server.received[i], i, counts[i])) << i;
}

TEST_P(NetworkTest, ABusyConnectionMovesToUcxAndOpensAPortOnlyIfTrusted) {
  const PeerId peer = start_busy_echo();
  if (GetParam() == Carrier::kTls) expect_to_stay_on_tls(peer);
  const std::vector<TcpSocket> sockets = own_tcp_sockets();
  EXPECT_EQ(std::ranges::count_if(sockets, &TcpSocket::listens), trusted() ? 2 : 1);
  for (const TcpSocket& socket : sockets) EXPECT_TRUE(socket.address.is_loopback()) << socket.address.text();
}

TEST_P(NetworkTest, AQuietConnectionTakesNoQueue) {
  const PeerId peer = start_echo();
  for (int round = 0; round < 10; ++round) EXPECT_FALSE(echoes_over_ucx(peer));
  EXPECT_EQ(queues_mapped_by(echo->pid()), 0);
}

TEST_P(NetworkTest, ClosingAtAnyPointLeavesNoQueueAndNoSocket) {
  const auto held = [] { return std::pair(queues_mapped_by(getpid()), own_tcp_sockets().size()); };
  const auto before = held();
  for (int turns = 0; turns < 24; ++turns) {
    for (const bool dialler_closes : {false, true}) {
      const PeerId peer = client.call(address);
      for (int turn = 0; turn < turns; ++turn) run_for(0ms);
      if (!dialler_closes) await_messages(server, 1);
      dialler_closes ? client.network->close(peer) : server.network->close(server.received[0].peer);
      cause_of_end(dialler_closes ? server : client);
      for (Node* node : {&server, &client}) node->forget();
    }
  }
  run_until([&] { return held() == before; });
}

TEST_P(NetworkTest, WhatWasSentBeforeCloseArrivesBeforeTheEnd) {
  for (const bool settled : {false, true}) {
    const PeerId peer = settled ? call_and_settle()
                                : client.network->connect("localhost" + address.substr(address.find(':')));
    client.network->send(peer, numbered(1, 1000000));
    client.network->send(peer, numbered(2, 3));
    client.network->close(peer);
    client.network->send(peer, numbered(3, 3));
    EXPECT_EQ(cause_of_end(server), "it closed the connection");
    ASSERT_EQ(server.received.size(), 2);
    EXPECT_TRUE(is_numbered(server.received[0], 1, 1000000));
    EXPECT_TRUE(is_numbered(server.received[1], 2, 3));
    run_for(20ms);
    EXPECT_TRUE(client.ends.empty());
    server.forget();
  }
}

TEST_P(NetworkTest, ALastMessageOutlivesItsSender) {
  client.network->send(call_and_settle(), numbered(1, 100));
  client.network.reset();
  cause_of_end(server);
  EXPECT_EQ(server.received.size(), 1);
}

TEST_P(NetworkTest, ANetworkCanDialItself) {
  server.call(address, numbered(1, 100000));
  await_messages(server, 1);
  EXPECT_TRUE(is_numbered(server.received[0], 1, 100000));
}

TEST_P(NetworkTest, AKilledPeerIsReported) {
  const PeerId peer = start_busy_echo();
  for (int i = 0; i < 20; ++i) server.network->send(peer, numbered(i, 200000));
  await_messages(server, 1);
  echo.reset();
  EXPECT_THAT(cause_of_end(server), HasSubstr("the connection"));
  EXPECT_EQ(server.ends[0].peer, peer);
}

TEST_P(NetworkTest, APeerMayVanishAtAnyPointOfConnecting) {
  for (int turns = 0; turns < 24; ++turns) {
    for (const bool dialler_goes : {false, true}) {
      Node listener(loop, token, options);
      Node dialler(loop, token, options);
      dialler.call(listener.network->listen(kAnyPort));
      for (int turn = 0; turn < turns; ++turn) run_for(0ms);
      (dialler_goes ? dialler : listener).network.reset();
      if (!dialler_goes || !listener.received.empty()) cause_of_end(dialler_goes ? listener : dialler);
    }
  }
  client.network->send(call_and_settle(), numbered(1, 100000));
  await_messages(server, 1);
  EXPECT_TRUE(is_numbered(server.received[0], 1, 100000));
}

TEST_P(NetworkTest, AFrozenPeerHoldsUpNeitherOthersNorDestruction) {
  const PeerId frozen = start_busy_echo();
  echo->signal(SIGSTOP);
  server.network->send(frozen, numbered(0, 1000000));
  for (int i = 0; i < 1000; ++i) server.network->send(frozen, numbered(i, 1500));
  client.call(address);
  await_messages(server, 1);
  server.network.reset();
  EXPECT_TRUE(server.ends.empty());
}

TEST_P(NetworkTest, AnotherUserOnThisHostIsServedOverTls) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can start a process as another user";
  expect_to_stay_on_tls(start_echo("as-nobody"));
}

TEST_P(NetworkTest, APeerWhoseUcxWillNotStartIsServedOverTls) {
  const Variable nonsense("UCX_RNDV_THRESH", "nonsense");
  expect_to_stay_on_tls(start_echo());
}

TEST_P(NetworkTest, ASiteMayNameDevicesThatThisHostLacks) {
  const Variable devices("UCX_NET_DEVICES", "mlx5_9:1");
  GetParam() == Carrier::kSharedMemory ? static_cast<void>(start_busy_echo())
                                       : expect_to_stay_on_tls(start_echo());
  EXPECT_TRUE(server.ends.empty());
}

TEST_P(NetworkTest, AnIdleLoopSleeps) {
  start_busy_echo();
  run_for(50ms);
  rusage before{};
  rusage after{};
  getrusage(RUSAGE_SELF, &before);
  const std::clock_t start = std::clock();
  run_for(300ms);
  getrusage(RUSAGE_SELF, &after);
  EXPECT_LT(after.ru_nvcsw - before.ru_nvcsw, 20);
  EXPECT_LT(std::clock() - start, CLOCKS_PER_SEC / 30);
}

class UcxLinkTest : public Nodes {
 protected:
  std::unique_ptr<ucx::UcxLink> open() {
    return links.open(ucx::Medium::kSharedMemory, sockets::SocketAddress::resolve(kAnyPort), [] {});
  }

  ucx::UcxLinks links{loop, ucx::Media::of_this_process(false), {}};
};

TEST_F(UcxLinkTest, IgnoresPiecesWithoutItsKey) {
  const auto target = open();
  const auto stranger = open();
  target->connect(stranger->offer());
  stranger->connect({target->offer().address});
  stranger->send(Bytes::copy_of("stray", 5));
  run_until([&] { return stranger->has_heard(); });
  run_for(20ms);
  EXPECT_FALSE(target->has_heard());
  EXPECT_FALSE(target->receive().has_value());
}

TEST_F(UcxLinkTest, ALatePeerWritesIntoNoOtherFile) {
  const auto late = open();
  auto withdrawn = open();
  const ucx::UcxLink::Offer offer = withdrawn->offer();
  withdrawn->keep_offer_good();
  withdrawn.reset();
  // Its descriptors would go to this file.
  const Scratch scratch;
  const std::string content(std::size_t{2} << 20, '\0');
  const std::string path = scratch.write("file", content);
  std::vector<storage::Descriptor> copies(16);
  for (storage::Descriptor& copy : copies)
    copy = storage::Descriptor(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  late->connect(offer);
  run_for(5ms);
  EXPECT_TRUE(scratch.read("file") == content);
}

TEST_F(UcxLinkTest, ClearsWhatAKillLeftLongAgo) {
  namespace fs = std::filesystem;
  const fs::path old = ucx::QueueFolder::new_path();
  const fs::path recent = ucx::QueueFolder::new_path();
  for (const fs::path& folder : {old, recent}) {
    fs::create_directory(folder);
    std::ofstream(folder / "ucx_shm_posix_1").put(0);
  }
  fs::last_write_time(old, fs::last_write_time(old) - 2min);
  open();
  EXPECT_FALSE(fs::exists(old));
  EXPECT_EQ(fs::remove_all(recent), 2);
}

TEST(Media, ASiteCanNarrowUcxButNotWidenIt) {
  const auto best = [](const char* site, bool trusted) {
    const Variable ucx_tls("UCX_TLS", site);
    const ucx::Media media = ucx::Media::of_this_process(trusted);
    return ucx::best_common_medium(media, {.locality = media.locality, .tcp = true});
  };
  for (const char* site : {"all", "sm,tcp", "rc,shm,self", "^tcp", "^sysv,cma"})
    EXPECT_EQ(best(site, false), ucx::Medium::kSharedMemory) << site;
  for (const char* site : {"tcp", "sysv,tcp", "^sm", "^posix"}) {
    EXPECT_EQ(best(site, false), std::nullopt) << site;
    EXPECT_EQ(best(site, true), ucx::Medium::kTcp) << site;
  }
  for (const char* site : {"", "rc", "nonsense", "^sm,tcp"})
    EXPECT_EQ(best(site, true), std::nullopt) << site;
  const Variable ucx_tls("UCX_TLS", "rc,tcp,sm");
  EXPECT_EQ(ucx::ucx_transports(ucx::Medium::kRdma), "rc_v,rc_x");
}

TEST(Ucx, LeavesHangUpAlone) {
  struct sigaction action{};
  sigaction(SIGHUP, nullptr, &action);
  EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
}

}  // namespace
}  // namespace lockstep::testing
