#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <latch>
#include <thread>

#include "devices/cuda_device.h"
#include "ops/kernels/cuda/queue.h"
#include "tests/devices/fake_cuda_runtime.h"
#include "tests/ops/mesh/collective_cases.h"
#include "tests/ops/mesh/fake_nccl.h"
#include "tests/support/scratch.h"
#include "transport/sockets/socket_address.h"

namespace lockstep::testing {
namespace {

using std::size_t;
using ::testing::HasSubstr;
using namespace std::chrono_literals;

// Puts the one kernel that collectives launch on the fake stream, where it runs as late as it may.
class FakeStreamQueue final : public gpu::Queue {
 public:
  explicit FakeStreamQueue(const Device& device) : device_(dynamic_cast<const CudaDevice&>(device)) {}

  void launch(const gpu::Launch& kernel) override {
    issue_on_fake_stream(device_.stream(), [octets = std::get<gpu::Octets<gpu::CombineCell>>(kernel)] {
      for (size_t row = 0; row < octets.rows; ++row) {
        for (size_t column = 0; column < octets.width; column += gpu::kOctet)
          octets.cell(gpu::spot_at(row, column, octets.width));
      }
      return true;
    });
  }
  bool takes(const gpu::Product& /*product*/) override { return false; }
  void multiply(const gpu::Product& /*product*/) override { ADD_FAILURE() << "a product was declined"; }
  void sort(const gpu::KeySort& /*sort*/) override { ADD_FAILURE() << "a collective sorts nothing"; }

 private:
  const CudaDevice& device_;
};

class NcclTest : public ::testing::Test {
 protected:
  static constexpr size_t kGpus = 5;

  void SetUp() override {
    fake_cuda = {.gpus = kGpus};
    fake_nccl.moved_bytes = 0;
    fake_nccl.reports_lost_ranks = false;
    for (size_t i = 0; i < kGpus; ++i) {
      gpus_.push_back(open_cuda(static_cast<int>(i)));
      kernels_.push_back(gpu::queue_kernels(gpus_[i], std::make_unique<FakeStreamQueue>(*gpus_[i])));
    }
  }
  void TearDown() override { EXPECT_EQ(fake_nccl.communicators, 0); }

  // Each of the first `ranks` GPUs joins a new group from a thread of its own, as a process would.
  void as_processes(size_t ranks, const Patience& patience,
                    const std::function<void(size_t, const DeviceGroup&)>& work) {
    const std::string id = nccl_->unique_id();
    std::latch joined(static_cast<std::ptrdiff_t>(ranks));
    std::vector<std::jthread> threads(ranks);
    for (size_t rank = 0; rank < ranks; ++rank) {
      threads[rank] = std::jthread([&, rank] {
        std::vector<std::shared_ptr<Kernels>> own(ranks);
        own[rank] = kernels_[rank];
        const DeviceGroup group(own, nccl_->join(id, rank, ranks, gpus_[rank], patience));
        joined.arrive_and_wait();
        work(rank, group);
      });
    }
  }

  // The last of three ranks goes away, and the others are told `cause`. Then they work as two.
  void lose_a_rank(const Patience& patience, const std::string& cause) {
    as_processes(3, patience, [&](size_t rank, const DeviceGroup& group) {
      if (rank == 2) return;
      for (int call = 0; call < 2; ++call)
        EXPECT_THAT(error_of([&] { check_collectives(group, 1500); }),
                    HasSubstr("NCCL cannot move bytes between GPUs: " + cause));
    });
    fake_nccl.reports_lost_ranks = false;
    as_processes(2, {}, [](size_t, const DeviceGroup& group) { check_collectives(group, 10); });
  }

  std::shared_ptr<Nccl> nccl_ = nccl_on_host();
  std::vector<std::shared_ptr<Device>> gpus_;
  std::vector<std::shared_ptr<Kernels>> kernels_;
};

TEST_F(NcclTest, CarriesEveryCollectiveWithinAProcess) {
  const DeviceGroup group(kernels_, nccl_->connect(gpus_, {}));
  for (const size_t piece : {0, 1, 1500}) check_collectives(group, piece);
  fake_nccl.moved_bytes = 0;
  group.broadcast(gpus_[0]->zeros<float>(10000));
  EXPECT_EQ(fake_nccl.moved_bytes, (kGpus - 1) * 40000);
}

TEST_F(NcclTest, CarriesEveryCollectiveBetweenProcesses) {
  as_processes(3, {}, [](size_t, const DeviceGroup& group) {
    for (const size_t piece : {1, 1500}) check_collectives(group, piece);
  });
}

TEST_F(NcclTest, HearsOfALostRank) {
  fake_nccl.reports_lost_ranks = true;
  lose_a_rank({}, "remote error");
}

TEST_F(NcclTest, GivesUpOnASilentRank) {
  const std::string id = nccl_->unique_id();
  EXPECT_THAT(error_of([&] { nccl_->join(id, 0, 2, gpus_[0], {20ms}); }),
              HasSubstr("NCCL cannot connect its ranks: a rank has not answered within 20 ms"));
  lose_a_rank({1s}, "a rank has not answered within 1000 ms");
}

TEST_F(NcclTest, HoldsUpNoKernelWhileItWaitsAndStopsWhenTold) {
  const std::stop_source stop;
  as_processes(2, {1h, stop.get_token()}, [&](size_t rank, const DeviceGroup& group) {
    if (rank == 0) {
      EXPECT_THAT(error_of([&] { check_collectives(group, 1); }), HasSubstr("it was told to stop"));
      return;
    }
    std::this_thread::sleep_for(50ms);
    EXPECT_EQ(on_host(*gpus_[0], gpus_[0]->zeros<float>(3)), Floats(3));
    stop.request_stop();
  });
}

TEST_F(NcclTest, RefusesABadIdAndASharedGpu) {
  EXPECT_THAT(error_of([&] { nccl_->join("short", 0, 2, gpus_[0], {}); }),
              HasSubstr("an NCCL id has 128 bytes, not 5"));
  EXPECT_THAT(error_of([&] { nccl_->join(std::string(128, 'x'), 0, 2, gpus_[0], {}); }),
              HasSubstr("NCCL cannot connect"));
  EXPECT_THAT(error_of([&] { nccl_->connect({gpus_[0], gpus_[0]}, {}); }), HasSubstr("NCCL cannot connect"));
}

TEST(RealNccl, HasEveryEntryPoint) {
  const std::string error = error_of(load_nccl);
  if (error.find("cannot load NCCL") != std::string::npos) GTEST_SKIP() << error;
  EXPECT_EQ(error, "no error");
}

// In a process of its own, since NCCL reads its variables once.
TEST(RealNccl, ListensOnlyOnLoopbackWhateverTheSiteSays) {
  if (const std::string error = error_of(load_nccl); error != "no error") GTEST_SKIP() << error;
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto list_ports = [] {
    setenv("NCCL_SOCKET_IFNAME", "^lo", 1);
    keep_nccl_on_loopback();
    load_nccl()->unique_id();
    for (int socket = STDERR_FILENO + 1; socket < 1024; ++socket) {
      int listens = 0;
      socklen_t size = sizeof listens;
      if (getsockopt(socket, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) == 0 && listens != 0)
        std::cerr << (sockets::SocketAddress::local_end(socket).is_loopback() ? "inside" : "outside") << '\n';
    }
    std::_Exit(0);
  };
  EXPECT_EXIT(list_ports(), ::testing::ExitedWithCode(0), "^(inside\n)+$");
}

}  // namespace
}  // namespace lockstep::testing
