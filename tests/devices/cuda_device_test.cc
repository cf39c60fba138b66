#include "devices/cuda_device.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/devices/fake_cuda_runtime.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using testing::error_of;
using testing::fake_cuda;
using ::testing::HasSubstr;

constexpr std::size_t kMebibyte = std::size_t{1} << 20U;

class CudaDeviceTest : public ::testing::Test {
 protected:
  void SetUp() override { fake_cuda = {}; }
  void TearDown() override {
    EXPECT_EQ(fake_cuda.used_bytes + fake_cuda.pinned_bytes, 0) << "memory was not freed";
    fake_cuda = {};
  }

  static std::string refusal(int ordinal = 0) {
    return error_of([=] { open_cuda(ordinal); });
  }
};

TEST_F(CudaDeviceTest, SaysWhyThereIsNoGpuToUse) {
  EXPECT_THAT(refusal(2), HasSubstr("there is no GPU 2: this process sees 2"));
  EXPECT_THAT(refusal(-1), HasSubstr("there is no GPU -1"));
  fake_cuda = {.architecture = 7};
  EXPECT_THAT(refusal(), HasSubstr("GPU 0 (Fake) has compute capability 7.0, and Lockstep needs 8.0"));
  fake_cuda = {.start_status = cudaErrorNoDevice};
  EXPECT_THAT(refusal(), HasSubstr("CUDA finds no GPU: no device"));
  fake_cuda = {.start_status = cudaErrorInsufficientDriver, .driver_version = 11040};
  EXPECT_THAT(refusal(), HasSubstr("the NVIDIA driver supports CUDA 11.4, and this build needs"));
  fake_cuda.driver_version = 0;
  EXPECT_THAT(refusal(), HasSubstr("this machine has no NVIDIA driver"));
  EXPECT_EQ(cuda_device_count(), 0);
}

TEST_F(CudaDeviceTest, GivesUpIdleBlocksBeforeItRunsOut) {
  const std::shared_ptr<Device> gpu = open_cuda(0);
  gpu->allocate_bytes(32 * kMebibyte);
  const Bytes most = gpu->allocate_bytes(192 * kMebibyte);
  const Bytes more = gpu->allocate_bytes(48 * kMebibyte);
  EXPECT_THAT(error_of([&] { gpu->allocate_bytes(20 * kMebibyte); }),
              HasSubstr("out of memory: 20 MiB more are needed, and 16 of 256 MiB are free"));
}

TEST_F(CudaDeviceTest, AllocatesNothingInASteadyStep) {
  const std::shared_ptr<Device> gpu = open_cuda(0);
  const auto step = [&] { gpu->download(gpu->upload(Array<float>::filled(1000, 1))); };
  step();
  step();
  const std::size_t warm = fake_cuda.allocations;
  for (int repeat = 0; repeat < 20; ++repeat) step();
  EXPECT_EQ(fake_cuda.allocations, warm);
}

TEST_F(CudaDeviceTest, PinsNoMoreWhenTheGpuFallsBehind) {
  const std::shared_ptr<Device> gpu = open_cuda(0);
  const auto pinned_after_step = [&](bool keeps_up) {
    for (int piece = 0; piece < 3; ++piece) {
      gpu->upload(Array<float>::filled(1000, 1));
      if (keeps_up) cudaDeviceSynchronize();
    }
    gpu->finish();
    return fake_cuda.pinned_bytes;
  };
  const std::size_t warm = pinned_after_step(true);
  EXPECT_EQ(pinned_after_step(false), warm);
}

TEST_F(CudaDeviceTest, BoundsThePinnedMemoryOfUploads) {
  const std::shared_ptr<Device> gpu = open_cuda(0);
  const auto piece = Array<char>::filled(CudaDevice::kStagingBytes, 1);
  for (int repeat = 0; repeat < 24; ++repeat) gpu->upload(piece);
  EXPECT_LE(fake_cuda.pinned_bytes, CudaDevice::kMaxStagedBytes);
}

TEST_F(CudaDeviceTest, AnUploadPassesEarlierWorkButNotItsBlocksLastUse) {
  const std::shared_ptr<Device> gpu = open_cuda(0);
  const auto batch = [](char value) { return Array<char>::filled(kMebibyte, value); };
  const Array<char> kept = gpu->allocate<char>(kMebibyte);
  gpu->copy(gpu->upload(batch(1)).bytes(), kept.bytes());
  bool step_ran = false;
  testing::issue_on_fake_stream(dynamic_cast<CudaDevice&>(*gpu).enter(), [&] { return step_ran = true; });
  const Array<char> next = gpu->upload(batch(2));

  // So many that the device must wait for the first, and with it for the upload above.
  std::vector<Array<char>> later(CudaDevice::kMaxStagedBytes / CudaDevice::kStagingBytes + 1);
  for (Array<char>& each : later) each = gpu->upload(Array<char>::filled(CudaDevice::kStagingBytes, 3));
  EXPECT_EQ(next[0], 2);
  EXPECT_FALSE(step_ran);
  EXPECT_EQ(gpu->download(kept)[0], 1);
  EXPECT_TRUE(step_ran);
}

// One launch, which copies a byte.
struct HeldCopy final : Backlog {
  explicit HeldCopy(Device& device) : gpu(dynamic_cast<CudaDevice&>(device)) {}

  bool is_empty() const override { return from == nullptr; }
  bool has_failed() const override { return false; }
  void issue() override {
    if (from != nullptr)
      cudaMemcpyAsync(to, std::exchange(from, nullptr), 1, cudaMemcpyDefault, gpu.stream());
  }

  CudaDevice& gpu;
  const char* from = nullptr;
  char* to = nullptr;
};

TEST_F(CudaDeviceTest, AnUploadLeavesHeldLaunchesHeldAndSparesTheBlocksThatTheyRead) {
  const std::shared_ptr<Device> gpu = open_cuda(0);
  const auto held = std::make_shared<HeldCopy>(*gpu);
  ASSERT_TRUE(gpu->follow(held));
  const Array<char> kept = gpu->allocate<char>(1);
  held->to = kept.data();
  {
    const Array<char> batch = gpu->upload(Array<char>::filled(1, 1));
    held->from = batch.data();
  }
  const Array<char> next = gpu->upload(Array<char>::filled(1, 2));
  EXPECT_FALSE(held->is_empty());
  EXPECT_EQ(gpu->download(kept)[0], 1);
}

TEST_F(CudaDeviceTest, KeepsALargeBlockWhileStepsUseItAndThenGivesItBack) {
  const std::shared_ptr<Device> gpu = open_cuda(0);
  for (int step = 0; step < 100; ++step) {
    gpu->allocate_bytes(128 * kMebibyte);
    gpu->finish();
  }
  EXPECT_EQ(fake_cuda.allocations, 1);
  for (int step = 0; step < 100; ++step) gpu->finish();
  EXPECT_EQ(fake_cuda.used_bytes, 0);
}

TEST_F(CudaDeviceTest, GivesUpTheIdleBlocksOfUploadsToo) {
  fake_cuda.memory_bytes = 8 * kMebibyte;
  const std::shared_ptr<Device> gpu = open_cuda(0);
  gpu->upload(Array<char>::filled(4 * kMebibyte, 1));
  EXPECT_EQ(gpu->allocate_bytes(6 * kMebibyte).size(), 6 * kMebibyte);
}

TEST_F(CudaDeviceTest, ReportsAFaultToWhoeverWaits) {
  const std::shared_ptr<Device> gpu = open_cuda(0);
  const Array<float> values = gpu->zeros<float>(4);
  EXPECT_THROW(gpu->allocate_bytes(2 * fake_cuda.memory_bytes), Error);
  EXPECT_FALSE(gpu->is_broken());
  fake_cuda.fault = cudaErrorIllegalAddress;
  EXPECT_TRUE(gpu->is_broken());
  EXPECT_THAT(error_of([&] { gpu->finish(); }), HasSubstr("CUDA cannot finish its work: a fault"));
  EXPECT_THROW(gpu->download(values), Error);
}

TEST_F(CudaDeviceTest, ABufferOutlivesItsDevice) {
  const Bytes buffer = open_cuda(1)->allocate_bytes(64);
  EXPECT_EQ(fake_cuda.used_bytes, 64);
}

}  // namespace
}  // namespace lockstep
