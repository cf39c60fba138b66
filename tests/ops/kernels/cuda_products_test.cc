#include "ops/kernels/cuda/cublas.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "base/error.h"

// The real cuBLASLt builds and checks the descriptors, which needs no GPU. Only its handle, its heuristic,
// its check and its product are replaced, to see what they are given.
namespace lockstep::gpu {
namespace {

using Numbers = std::vector<std::int64_t>;

constexpr std::int64_t kSecondChoice = 99;

struct Calls {
  CublasLibrary real;
  int suggestions = 0;
  bool has_algorithm = true;
  std::int64_t fewest_lanes = 1;  // That the first algorithm of each suggestion takes.
  size_t workspace_per_lane = 0;
  std::int64_t most_lanes_alike = 32;  // With more, the last lane's first result is another.
  Numbers layouts;  // Rows, columns, leading dimension, lanes and lane stride of each matrix.
  Numbers types;    // Of the arithmetic, then of each matrix.
  Numbers lanes_suggested_for;
  Numbers algorithms_used;
  std::vector<const void*> pointers;
  size_t workspace_bytes = 0;
} calls;

cublasStatus_t create_layout(cublasLtMatrixLayout_t* layout, cudaDataType type, std::uint64_t rows,
                             std::uint64_t columns, std::int64_t leading) {
  calls.layouts.insert(calls.layouts.end(),
                       {static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns), leading});
  calls.types.push_back(type);
  return calls.real.create_layout(layout, type, rows, columns, leading);
}

cublasStatus_t create_operation(cublasLtMatmulDesc_t* operation, cublasComputeType_t arithmetic,
                                cudaDataType_t scale) {
  calls.types.push_back(arithmetic);
  return calls.real.create_operation(operation, arithmetic, scale);
}

cublasStatus_t set_layout(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute,
                          const void* value, size_t size) {
  calls.layouts.push_back(attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT
                              ? *static_cast<const std::int32_t*>(value)
                              : *static_cast<const std::int64_t*>(value));
  return calls.real.set_layout(layout, attribute, value, size);
}

cublasStatus_t suggest(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                       cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatmulPreference_t, int,
                       cublasLtMatmulHeuristicResult_t* results, int* found) {
  calls.lanes_suggested_for.push_back(calls.layouts.end()[-2]);
  results[0].algo.data[0] = ++calls.suggestions;
  results[1].algo.data[0] = kSecondChoice;
  *found = calls.has_algorithm ? 2 : 0;
  return calls.has_algorithm ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t check(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                     cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, const cublasLtMatmulAlgo_t* algorithm,
                     cublasLtMatmulHeuristicResult_t* needs) {
  const std::int64_t lanes = calls.layouts.end()[-2];
  needs->workspaceSize = lanes * calls.workspace_per_lane;
  return lanes >= calls.fewest_lanes || algorithm->data[0] == kSecondChoice ? CUBLAS_STATUS_SUCCESS
                                                                            : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t multiply(cublasLtHandle_t, cublasLtMatmulDesc_t, const void*, const void* a,
                        cublasLtMatrixLayout_t, const void* b, cublasLtMatrixLayout_t, const void* beta,
                        const void* c, cublasLtMatrixLayout_t, void* d, cublasLtMatrixLayout_t,
                        const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                        cudaStream_t) {
  calls.algorithms_used.push_back(static_cast<std::int64_t>(algorithm->data[0]));
  calls.pointers.insert(calls.pointers.end(), {a, b, d});
  if (*static_cast<const float*>(beta) == 1) calls.pointers.push_back(c);
  calls.workspace_bytes = workspace == nullptr ? 0 : workspace_bytes;
  if (const std::int64_t lanes = calls.layouts.end()[-2]; lanes > calls.most_lanes_alike)
    static_cast<float*>(d)[(lanes - 1) * calls.layouts.back()] = 1;
  return CUBLAS_STATUS_SUCCESS;
}

class CublasTest : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      calls = {CublasLibrary::load()};
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::kBadInput) throw;
      GTEST_SKIP() << error.cause();
    }
    CublasLibrary library = calls.real;
    library.create = [](cublasLtHandle_t*) { return CUBLAS_STATUS_SUCCESS; };
    library.destroy = [](cublasLtHandle_t) { return CUBLAS_STATUS_SUCCESS; };
    library.create_layout = create_layout;
    library.create_operation = create_operation;
    library.set_layout = set_layout;
    library.suggest = suggest;
    library.check = check;
    library.multiply = multiply;
    cublas_ = std::make_unique<Cublas>(library, *device_, nullptr);
  }

  // A layer of 5 inputs, whose matrices start `shift` floats into the memory.
  bool forward(size_t lanes, size_t outputs, size_t shift = 0, Precision precision = Precision::kTf32,
               bool narrow = false) {
    const Product product =
        forward_product({.lane_rows = 4, .inputs = 5, .outputs = outputs, .precision = precision},
                        {memory_.data(), outputs, 5, 5}, {&memory_[1 + shift], 4 * lanes, 5, 7},
                        stored(Matrix{&memory_[2 + shift], 4 * lanes, outputs, 9}, narrow));
    const size_t used = calls.algorithms_used.size();
    if (!cublas_->takes(product)) return false;
    calls.algorithms_used.resize(used);  // Forget the calls that only tried the algorithm.
    calls.layouts.clear();
    calls.types.clear();
    calls.pointers.clear();
    cublas_->multiply(product, nullptr);
    return true;
  }

  std::vector<float> memory_ = std::vector<float>(2000);
  std::shared_ptr<Device> device_ = open_cpu();
  std::unique_ptr<Cublas> cublas_;
};

TEST_F(CublasTest, BatchesTheLanesInOneCall) {
  ASSERT_TRUE(forward(1, 3));
  ASSERT_TRUE(forward(6, 3));
  EXPECT_EQ(calls.layouts, (Numbers{5, 3, 5, 6, 0, 5, 4, 7, 6, 28, 3, 4, 9, 6, 36}));
  EXPECT_EQ(calls.pointers, (std::vector<const void*>{memory_.data(), &memory_[1], &memory_[2]}));
  EXPECT_EQ(calls.workspace_bytes, 32 << 20);
}

TEST_F(CublasTest, CallsForEachLaneWhereSharingACallWouldChangeTheBits) {
  calls.most_lanes_alike = 2;
  forward(2, 3);
  EXPECT_EQ(calls.algorithms_used, (Numbers{1}));
  forward(3, 3);
  EXPECT_EQ(calls.algorithms_used, (Numbers{1, 1, 1, 1}));
  const float* const weight = memory_.data();
  EXPECT_EQ(calls.pointers, (std::vector<const void*>{weight, &memory_[1], &memory_[2], weight, &memory_[29],
                                                      &memory_[38], weight, &memory_[57], &memory_[74]}));
}

TEST_F(CublasTest, CallsForEachLaneWhereTheWorkspaceWouldRunOut) {
  calls.workspace_per_lane = Cublas::kWorkspaceBytes / 8;
  forward(8, 3);
  EXPECT_EQ(calls.algorithms_used.size(), 1);
  forward(16, 3);
  EXPECT_EQ(calls.algorithms_used.size(), 17);
}

TEST_F(CublasTest, PassesOverAnAlgorithmThatCannotTakeOneLane) {
  calls.fewest_lanes = 2;
  forward(8, 3);
  EXPECT_EQ(calls.algorithms_used, (Numbers{kSecondChoice}));
}

TEST_F(CublasTest, KnowsTheVersionOfTheLibraryThatItLoaded) {
  EXPECT_TRUE(cublas_->version().starts_with(std::to_string(CUBLAS_VER_MAJOR) + ".")) << cublas_->version();
}

TEST_F(CublasTest, PinsAnAlgorithmByTheShapeOfOneLane) {
  forward(1, 3);
  forward(32, 2);
  forward(32, 3, 1);
  forward(5, 2, 3);
  EXPECT_EQ(calls.algorithms_used, (Numbers{1, 2, 1, 2}));
  EXPECT_EQ(calls.lanes_suggested_for, (Numbers{8, 8}));
}

TEST_F(CublasTest, EachPrecisionHasItsOwnTypesAndAlgorithm) {
  const auto types_for = [&](Precision precision, bool narrow = false) {
    forward(2, 3, 0, precision, narrow);
    forward(4, 3, 0, precision, narrow);
    return calls.types;
  };
  EXPECT_EQ(types_for(Precision::kTf32),
            (Numbers{CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F, CUDA_R_32F, CUDA_R_32F}));
  EXPECT_EQ(types_for(Precision::kBf16), (Numbers{CUBLAS_COMPUTE_32F, CUDA_R_16BF, CUDA_R_16BF, CUDA_R_32F}));
  EXPECT_EQ(types_for(Precision::kBf16, true),
            (Numbers{CUBLAS_COMPUTE_32F, CUDA_R_16BF, CUDA_R_16BF, CUDA_R_16BF}));
  EXPECT_EQ(calls.algorithms_used, (Numbers{1, 1, 2, 2, 3, 3}));
}

TEST_F(CublasTest, AnAddendAndABiasHaveAnAlgorithmOfTheirOwnAndFollowTheLanes) {
  calls.most_lanes_alike = 1;
  forward(1, 3);
  Product product =
      forward_product({.lane_rows = 4, .inputs = 5, .outputs = 3, .precision = Precision::kTf32},
                      {memory_.data(), 3, 5, 5}, {&memory_[1], 8, 5, 7}, {&memory_[2], 8, 3, 9});
  product.addend = &memory_[100];
  product.bias = &memory_[200];
  ASSERT_TRUE(cublas_->takes(product));
  calls.pointers.clear();
  cublas_->multiply(product, nullptr);
  EXPECT_EQ(calls.algorithms_used.back(), 2);
  EXPECT_EQ(calls.pointers,
            (std::vector<const void*>{memory_.data(), &memory_[1], &memory_[2], &memory_[100], memory_.data(),
                                      &memory_[29], &memory_[38], &memory_[136]}));
}

TEST_F(CublasTest, DeclinesAShapeThatHasNoAlgorithm) {
  calls.has_algorithm = false;
  EXPECT_FALSE(forward(2, 3));
  EXPECT_FALSE(forward(4, 3));
  EXPECT_EQ(calls.suggestions, 1);
  EXPECT_TRUE(calls.algorithms_used.empty());
}

}  // namespace
}  // namespace lockstep::gpu
