// The public segment sums, on matrices in the fake GPU's memory.

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>
#include <lockstep/segment.h>

#include <vector>

#include "base/scatter.h"

namespace lockstep {
namespace {

constexpr std::size_t kRows = 1500;
constexpr std::size_t kWidth = 12;
constexpr std::size_t kCount = 9;

// The fake's memory can be read as it is. Its copy is issued on a stream of the caller's, and not waited for.
class OnGpu {
 public:
  explicit OnGpu(const std::vector<float>& values) : size_(values.size()) {
    cudaMalloc(&data_, size_ * sizeof(float));
    cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking);
    cudaMemcpyAsync(data_, values.data(), size_ * sizeof(float), cudaMemcpyHostToDevice, stream_);
  }
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu() {
    cudaStreamDestroy(stream_);
    cudaFree(data_);
  }

  OutputRows rows() const { return {data(), size_ / kWidth, kWidth}; }
  std::vector<float> values() const { return {data(), data() + size_}; }

 private:
  float* data() const { return static_cast<float*>(data_); }

  std::size_t size_;
  void* data_ = nullptr;
  cudaStream_t stream_ = nullptr;
};

OutputRows rows_of(std::vector<float>& values) { return {values.data(), values.size() / kWidth, kWidth}; }

class SegmentsOnGpu : public ::testing::Test {
 protected:
  SegmentsOnGpu() {
    for (std::size_t i = 0; i < values_.size(); ++i) values_[i] = static_cast<float>(scatter(i) % 1000) / 7;
  }

  // Unsorted, with a long segment and an empty one.
  static Segments segments() {
    std::vector<std::int32_t> ids(kRows);
    for (std::size_t row = 0; row < kRows; ++row)
      ids[row] = row % 2 == 0 ? 3 : static_cast<int>(scatter(row) % 8);
    return Segments::from_ids(ids, kCount);
  }

  std::vector<float> values_ = std::vector<float>(kRows * kWidth);
  std::vector<float> result_ = std::vector<float>(kCount * kWidth);
};

TEST_F(SegmentsOnGpu, GiveTheCpusBits) {
  const Segments on_gpu = segments().on_gpu();
  const OnGpu values(values_);
  const OnGpu result(result_);
  for (const auto reduce : {segment_sum, segment_mean, segment_max}) {
    reduce(values.rows(), on_gpu, result.rows());
    reduce(rows_of(values_), segments(), rows_of(result_));
    EXPECT_EQ(result.values(), result_);
  }
  std::vector<float> expected(values_.size());
  const OnGpu gradient(values_);
  for (const auto spread : {segment_sum_gradient, segment_mean_gradient}) {
    spread(result.rows(), on_gpu, gradient.rows());
    spread(rows_of(result_), segments(), rows_of(expected));
    EXPECT_EQ(gradient.values(), expected);
  }
  segment_max_gradient(values.rows(), result.rows(), result.rows(), on_gpu, gradient.rows());
  segment_max_gradient(rows_of(values_), rows_of(result_), rows_of(result_), segments(), rows_of(expected));
  EXPECT_EQ(gradient.values(), expected);
}

TEST_F(SegmentsOnGpu, RefuseTheHostsMemoryAndAGpuThatIsNotThere) {
  const OnGpu result(result_);
  EXPECT_THROW(segment_sum(rows_of(values_), segments().on_gpu(), result.rows()), std::invalid_argument);
  EXPECT_THROW(segments().on_gpu().on_gpu(), std::invalid_argument);
  EXPECT_THROW(segments().on_gpu(7), std::runtime_error);
}

TEST_F(SegmentsOnGpu, LeaveTheThreadItsCurrentGpu) {
  const OnGpu values(values_);
  const OnGpu result(result_);
  cudaSetDevice(1);
  segment_sum(values.rows(), segments().on_gpu(0), result.rows());
  int current = 0;
  cudaGetDevice(&current);
  EXPECT_EQ(current, 1);
  cudaSetDevice(0);
}

}  // namespace
}  // namespace lockstep
