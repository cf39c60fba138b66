// The real coordinator and workers in one process, with real threads, UCX, files and SQLite.

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <climits>
#include <future>

#include "coordinator/job/coordinator.h"
#include "tests/coordinator/host_nccl.h"
#include "tests/coordinator/in_process.h"
#include "tests/ops/kernels/cuda_on_host.h"
#include "tests/ops/kernels/faulty_kernels.h"
#include "tests/support/scratch.h"
#include "transport/tls_network.h"
#include "worker/trainer/worker.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

// Lets a worker claim a class of its own in bf16.
class Disguise final : public Network {
 public:
  Disguise(std::unique_ptr<Network> network, std::string its_class)
      : network_(std::move(network)), class_(std::move(its_class)) {}

  void deliver_to(Address<NetworkEvent> receiver) override { network_->deliver_to(std::move(receiver)); }
  std::string listen(const std::string& address) override { return network_->listen(address); }
  PeerId connect(const std::string& address) override { return network_->connect(address); }
  void close(PeerId peer) override { network_->close(peer); }
  void send(PeerId peer, Message message) override {
    if (auto* hello = std::get_if<message::Hello>(&message)) hello->classes = {"", "", class_};
    network_->send(peer, std::move(message));
  }

 private:
  std::unique_ptr<Network> network_;
  std::string class_;
};

// As a GPU after a kernel's fault, once `broken` is set.
class BreakableDevice final : public Device {
 public:
  std::atomic<bool> broken = false;
  std::shared_ptr<testing::HostNccl> nccl;  // Whose calls hold up its allocations.

  std::string kind() const override { return "cuda"; }
  std::string processor() const override { return "cuda/breakable"; }
  Bytes allocate_bytes(std::size_t size) override {
    if (nccl) nccl->wait_for_calls_on(*this);
    return memory_->allocate_bytes(size);
  }
  void zero(const Bytes& target) override { memory_->zero(target); }
  void copy(const Bytes& source, const Bytes& target) override { memory_->copy(source, target); }
  Bytes upload_bytes(const Bytes& host) override { return host; }
  Bytes download_bytes(const Bytes& device) override {
    finish();
    return device;
  }
  void finish() override {
    if (broken) throw failure("an illegal memory access");
  }
  bool is_broken() override { return broken; }

 private:
  std::shared_ptr<Device> memory_ = open_cpu();
};

class Cluster {
 public:
  struct Node {
    std::unique_ptr<Network> network;
    std::unique_ptr<Engine> engine;
    std::shared_ptr<Worker> worker;
    std::optional<Worker::Left> left;
  };

  explicit Cluster(
      const std::string& settings, std::shared_ptr<Nccl> nccl = {},
      std::function<DeviceGroup()> devices = [] { return DeviceGroup::cpus(1); },
      bool trusted_network = false)
      : nccl_(std::move(nccl)), devices_(std::move(devices)) {
    const Job job = read_job_file(scratch_.write("job.toml", R"(
        data = { synthetic = "clicks", samples = 500 }
        model = { kind = "deepfm", dim = 2, hidden = [4] }
        train.batch = 16
        train.lanes = 4
        output.dir = "out"
        )" + settings));
    JobOrder order = testing::order_for(job);
    order.trusted_network = trusted_network;
    open(order);
    for (std::uint64_t worker = 0; worker < job.cluster.workers; ++worker) add_worker();
    loop_.after(2min, [] { throw failure("the test has hung"); });
  }

  Coordinator& coordinator() { return *coordinator_; }
  Node& node(std::size_t number) { return *nodes_.at(number); }

  // As if its process had died: the next one has only the journal and the address.
  void restart_coordinator() {
    coordinator_.reset();
    engine_.reset();
    network_.reset();
    open({});
  }

  void add_worker(const std::string& its_class = {}, const std::string& gpu = {},
                  const std::string& host = {}) {
    const Engine::Fabric fabric{nccl_, gpu.empty() ? std::to_string(nodes_.size()) : gpu};
    Node& node = *nodes_.emplace_back(
        std::make_unique<Node>(Node{std::make_unique<Disguise>(make_network(loop_, token_), its_class),
                                    std::make_unique<Engine>(loop_, devices_(), 1, fabric)}));
    node.worker = std::make_shared<Worker>(
        loop_, *node.network, *node.engine,
        Worker::Settings{fmt::format("worker-{}", nodes_.size() - 1), address_, "127.0.0.1:0", host},
        [&node](const Worker::Left& left) { node.left = left; });
    node.worker->tell(Worker::Join{});
  }

  // As if its process had died, but for its engine, which may have work in hand.
  void kill(std::size_t number) {
    node(number).worker.reset();
    node(number).network.reset();
  }

  // Runs until an event of this kind is one that is wanted.
  template <class Event>
  Event await(const std::function<bool(const Event&)>& wanted = {}) {
    while (true) {
      while (looked_at_ == events_.size()) loop_.run();
      const JobEvent& event = events_[looked_at_++];
      if (const auto* found = std::get_if<Event>(&event); found != nullptr && (!wanted || wanted(*found)))
        return *found;
      if (const auto* ended = std::get_if<event::Ended>(&event))
        throw ended->error.value_or(failure("the job ended"));
    }
  }

  void run_until(const std::function<bool()>& holds) {
    while (!holds()) {
      loop_.after(5ms, [this] { loop_.stop(); });
      loop_.run();
    }
  }

  void await_step(std::uint64_t step) {
    await<event::Stepped>([&](const auto& stepped) { return stepped.progress.step >= step; });
  }

  checkpoint::Checkpoint await_end() {
    const auto ended = await<event::Ended>();
    if (ended.error) throw Error(*ended.error);
    return ended.checkpoint.value_or(checkpoint::Checkpoint{});
  }

  template <class Event>
  std::size_t count() const {
    return std::ranges::count_if(events_,
                                 [](const JobEvent& event) { return std::holds_alternative<Event>(event); });
  }

 private:
  void open(std::optional<JobOrder> order) {
    network_ = make_network(loop_, token_, {.exit_time = 0s});
    engine_ = std::make_unique<Engine>(loop_, cpu_kernels(), 1);
    coordinator_ = std::make_shared<Coordinator>(
        loop_, *network_, *engine_, open_journal(scratch_.path("journal")), [this](const JobEvent& event) {
          events_.push_back(event);
          loop_.stop();
        });
    network_->deliver_to(coordinator_->address<NetworkEvent>());
    address_ = network_->listen(address_);
    coordinator_->tell(Coordinator::Open{std::move(order)});
  }

  std::shared_ptr<Nccl> nccl_;
  std::function<DeviceGroup()> devices_;
  testing::Scratch scratch_;
  EventLoop loop_;
  tls::Token token_ = tls::Token::generate();
  std::string address_ = "127.0.0.1:0";
  std::unique_ptr<Network> network_;
  std::unique_ptr<Engine> engine_;
  std::shared_ptr<Coordinator> coordinator_;
  std::vector<std::unique_ptr<Node>> nodes_;
  std::vector<JobEvent> events_;
  std::size_t looked_at_ = 0;
};

Hash128 undisturbed(std::uint64_t steps, const std::string& settings = {}) {
  return Cluster(fmt::format("train.steps = {}\n{}", steps, settings)).await_end().fingerprint;
}

TEST(RealCluster, GoesOnFromTheWorkersMemoryWhenTheCoordinatorRestarts) {
  constexpr std::uint64_t kInFlight = 3;
  Cluster cluster("train.steps = 90\ntrain.staleness = 2\ncluster.workers = 3");
  for (const std::uint64_t step : {20, 50}) {
    cluster.await_step(step);
    cluster.restart_coordinator();
    const auto began = cluster.await<event::Began>();
    EXPECT_TRUE(began.recovery);
    EXPECT_GE(began.step + kInFlight, step);
    EXPECT_EQ(began.slots_moved, 0);
  }
  const Hash128 fingerprint = cluster.await_end().fingerprint;
  EXPECT_EQ(fingerprint, undisturbed(90, "train.staleness = 2"));
  EXPECT_NE(fingerprint, undisturbed(90));
  cluster.restart_coordinator();
  EXPECT_EQ(cluster.await_end().fingerprint, fingerprint);
}

TEST(RealCluster, NamesAWorkerThatBeatsButIsStuckAndGoesOnFromItsCopies) {
  Cluster cluster("train.steps = 60\ncluster = { workers = 3, replicas = 2, stall_after = \"3s\" }");
  cluster.await_step(20);
  std::promise<void> release;
  cluster.node(1).engine->computing().push([released = release.get_future().share()] { released.wait(); });
  const auto lost = cluster.await<event::WorkerLost>();
  EXPECT_EQ(lost.name, "worker-1");
  EXPECT_THAT(lost.cause, HasSubstr("no progress in computing"));
  EXPECT_EQ(lost.awaited, "its gradient");
  release.set_value();

  const auto recovered = cluster.await<event::Began>();
  EXPECT_TRUE(recovered.recovery && recovered.step == lost.step && recovered.slots_moved == 0);
  const auto copied = cluster.await<event::Began>();
  EXPECT_TRUE(!copied.recovery && copied.step == lost.step + 1 && copied.slots_moved > 0);
  EXPECT_EQ(cluster.await_end().fingerprint, undisturbed(60));
  EXPECT_EQ(cluster.count<event::WorkerLost>(), 1);
  EXPECT_TRUE(cluster.node(1).left.value_or(Worker::Left{}).error);
}

TEST(RealCluster, LosesOnlyTheWorkerWhoseGpuFaults) {
  const std::string job = "train.steps = 20\ncluster = { workers = 3, replicas = 2 }";
  std::vector<std::shared_ptr<BreakableDevice>> gpus;
  const auto devices = [&] {
    return DeviceGroup(
        {testing::cuda_kernels_on_host(gpus.emplace_back(std::make_shared<BreakableDevice>()))});
  };
  Cluster cluster(job, {}, devices);
  cluster.await_step(5);
  gpus[1]->broken = true;
  cluster.run_until([&] { return cluster.node(1).left.has_value(); });
  EXPECT_THAT(cluster.node(1).left.value_or(Worker::Left{}).error.value_or(failure("none")).cause(),
              HasSubstr("illegal memory access"));
  cluster.kill(1);
  EXPECT_EQ(cluster.await<event::WorkerLost>().name, "worker-1");
  EXPECT_EQ(cluster.await_end().fingerprint, Cluster(job, {}, devices).await_end().fingerprint);
  EXPECT_EQ(cluster.count<event::WorkerLost>(), 1);
}

TEST(RealCluster, IsResizedWithoutRedoingAStepAndGivesAnotherClassNoLanes) {
  const std::string bf16 = "train.precision = 'bf16'";
  Cluster cluster("train.steps = 1000000\ncluster.workers = 1\n" + bf16);
  cluster.await_step(5);
  cluster.add_worker("another");
  cluster.coordinator().tell(JobDriver::Resize{2});
  const auto grown = cluster.await<event::Began>();
  EXPECT_TRUE(grown.workers == 2 && grown.slots_moved == tables::kSlots / 2 && !grown.recovery &&
              grown.steps_redone == 0);

  const auto times =
      cluster.await<event::StepTimes>([](const auto& each) { return each.workers.size() == 2; });
  EXPECT_TRUE(times.workers[0].lanes == 4 && times.workers[0].compute > 0 && times.workers[0].pull > 0);
  EXPECT_TRUE(times.workers[1].lanes == 0 && times.workers[1].compute == 0 && times.workers[1].waiting > 0);

  cluster.coordinator().tell(JobDriver::Resize{1});
  const auto shrunk = cluster.await<event::Began>();
  EXPECT_TRUE(shrunk.workers == 1 && shrunk.slots_moved == tables::kSlots / 2 && !shrunk.recovery &&
              shrunk.steps_redone == 0);
  EXPECT_EQ(cluster.await<event::WorkerLeft>().name, "worker-1");
  cluster.await_step(shrunk.step + 5);
  cluster.coordinator().tell(JobDriver::Stop{});
  const checkpoint::Checkpoint stopped = cluster.await_end();
  EXPECT_EQ(stopped.fingerprint, undisturbed(stopped.progress.step, bf16));
}

// Gives each worker kernels that the test can spoil.
struct FaultyFleet {
  std::vector<std::shared_ptr<testing::FaultyKernels>> kernels;

  DeviceGroup operator()() {
    return DeviceGroup({kernels.emplace_back(std::make_shared<testing::FaultyKernels>())});
  }
};

// With two workers, the third is the coordinator.
TEST(RealCluster, NamesAWorkerThatFlipsOneBitAndEndsInTheRightBytes) {
  const Hash128 expected = undisturbed(30);
  for (const auto& [workers, lanes, witnesses] : {std::tuple(3, 1U, "worker-. and worker-. agree"),
                                                  {3, UINT_MAX, "worker-. and worker-. agree"},
                                                  {2, UINT_MAX, "worker-0 and the coordinator agree"}}) {
    FaultyFleet fleet;
    Cluster cluster(
        fmt::format("train.steps = 30\ncluster = {{ workers = {}, replicas = 2, double_check = 1 }}",
                    workers),
        {}, std::ref(fleet));
    cluster.await_step(10);
    fleet.kernels[1]->flip(lanes == 1 ? 22 : 3, lanes);
    const auto lost = cluster.await<event::WorkerLost>();
    EXPECT_TRUE(lost.name == "worker-1" && lost.is_faulty);
    EXPECT_THAT(lost.cause, ::testing::ContainsRegex(witnesses));
    EXPECT_EQ(cluster.await_end().fingerprint, expected);
    EXPECT_EQ(cluster.count<event::WorkerLost>(), 1);
  }
}

TEST(RealCluster, DoesAgainTheUncheckedStepsOfAFaultyWorker) {
  FaultyFleet fleet;
  Cluster cluster("train.steps = 210\ncluster = { workers = 2, replicas = 2 }", {}, std::ref(fleet));
  cluster.await_step(10);
  fleet.kernels[0]->flip(22, UINT_MAX);
  EXPECT_EQ(cluster.await<event::WorkerLost>().step, 199);
  EXPECT_TRUE(cluster.await<event::Began>().after_wrong_result);
  EXPECT_EQ(cluster.await_end().fingerprint, undisturbed(210));
}

// Three workers have runs of several subtrees, and of five, one has no lane.
TEST(NcclCluster, CarriesAllDenseFloatsAndKeepsTheBits) {
  constexpr std::size_t kSteps = 12;
  const Hash128 expected = undisturbed(kSteps);
  for (const std::size_t workers : {2, 3, 8}) {
    const auto nccl = std::make_shared<testing::HostNccl>();
    Cluster cluster(
        fmt::format("train.steps = {}\ncluster = {{ workers = {}, double_check = 0.5 }}", kSteps, workers),
        nccl);
    EXPECT_EQ(cluster.await_end().fingerprint, expected) << workers;
    EXPECT_EQ(nccl->calls(), 2 * kSteps * workers);
    EXPECT_EQ(nccl->groups(), 1);
    EXPECT_EQ(cluster.count<event::Began>(), 1);
  }
}

// The workers that have no lane are ready to receive gradients long before the others have their rows.
TEST(NcclCluster, ServesRowsBeforeItMakesACallThatWouldHoldThemUp) {
  const auto nccl = std::make_shared<testing::HostNccl>();
  Cluster cluster("train.steps = 12\ncluster = { workers = 6, stall_after = \"10s\" }", nccl, [&] {
    const auto gpu = std::make_shared<BreakableDevice>();
    gpu->nccl = nccl;
    return DeviceGroup({testing::cuda_kernels_on_host(gpu)});
  });
  cluster.await_end();
  EXPECT_EQ(nccl->calls(), 2 * 12 * 6);
  EXPECT_EQ(cluster.count<event::Began>(), 1);
}

TEST(NcclCluster, IsRebuiltAfterARankIsLost) {
  const auto nccl = std::make_shared<testing::HostNccl>();
  Cluster cluster("train.steps = 40\ncluster = { workers = 3, replicas = 2 }", nccl);
  cluster.await_step(10);
  cluster.kill(1);
  EXPECT_TRUE(cluster.await<event::Began>().recovery);
  cluster.await_step(20);
  const std::size_t calls = nccl->calls();
  EXPECT_EQ(cluster.await_end().fingerprint, undisturbed(40));
  EXPECT_GT(nccl->calls(), calls);
  EXPECT_EQ(cluster.count<event::Warning>(), 0);
}

TEST(NcclCluster, GivesWayToUcxWhenItFailsOrHangs) {
  using Fault = testing::HostNccl::Fault;
  for (const Fault fault : {Fault::kError, Fault::kHang}) {
    const auto nccl = std::make_shared<testing::HostNccl>();
    Cluster cluster("train.steps = 30\ncluster = { workers = 2, stall_after = \"1s\" }", nccl);
    cluster.await_step(10);
    nccl->suffer(fault);
    EXPECT_THAT(cluster.await<event::Warning>().text, HasSubstr("falling back to UCX"));
    EXPECT_EQ(cluster.await<event::Began>().steps_redone, 0);
    EXPECT_EQ(cluster.await_end().fingerprint, undisturbed(30));
    EXPECT_EQ(cluster.count<event::WorkerLost>(), 0);
  }
}

TEST(NcclCluster, IsNotUsedWithStalenessOrOnASharedGpu) {
  const auto nccl = std::make_shared<testing::HostNccl>();
  Cluster("train.steps = 5\ntrain.staleness = 1\ncluster.workers = 2", nccl).await_end();
  Cluster shared("train.steps = 1000000\ncluster.workers = 1", nccl);
  shared.await_step(1);
  shared.add_worker({}, "0");
  shared.coordinator().tell(JobDriver::Resize{2});
  shared.await_step(shared.await<event::Began>().step + 3);
  EXPECT_EQ(nccl->calls(), 0);
  EXPECT_EQ(nccl->groups(), 0) << "naming a group opens a socket";
}

TEST(NcclCluster, LeavesTheHostOnlyOnATrustedNetwork) {
  for (const bool trusted : {false, true}) {
    const auto nccl = std::make_shared<testing::HostNccl>();
    Cluster cluster(
        "train.steps = 1000000\ncluster.workers = 1", nccl, [] { return DeviceGroup::cpus(1); }, trusted);
    cluster.await_step(1);
    cluster.add_worker({}, {}, "elsewhere");
    cluster.coordinator().tell(JobDriver::Resize{2});
    cluster.await_step(cluster.await<event::Began>().step + 3);
    EXPECT_EQ(nccl->groups(), trusted ? 1 : 0);
  }
}

// A worker that is lost before training begins must not leave the job with one copy.
TEST(RealCluster, BeginsWithBothCopiesThoughAWorkerWasLostWhileItStarted) {
  Cluster cluster("train.steps = 5\ncluster = { workers = 2, replicas = 2 }");
  std::promise<void> release;
  cluster.node(0).engine->loading().push([released = release.get_future().share()] { released.wait(); });
  cluster.run_until([&] { return cluster.node(1).engine->activity()[2].pulse > 0; });
  cluster.add_worker();
  cluster.await<event::WorkerJoined>([](const auto& joined) { return joined.name == "worker-2"; });
  cluster.kill(0);
  release.set_value();
  EXPECT_EQ(cluster.await<event::Began>().slots_moved, tables::kSlots);
  cluster.await_end();
  EXPECT_EQ(cluster.count<event::Began>(), 1);
}

}  // namespace
}  // namespace lockstep
