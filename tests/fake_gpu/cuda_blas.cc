// A libcublasLt whose products are loops, on the fake CUDA runtime's streams.

#include <cublasLt.h>

#include <cstring>

#include "ops/kernels/element.h"
#include "tests/devices/fake_cuda_runtime.h"
#include "tests/fake_gpu/faults.h"

namespace {

using lockstep::testing::has_fault;

struct Layout {
  lockstep::kernel::Element element;
  size_t rows = 0;
  size_t columns = 0;
  size_t leading = 0;
  std::int32_t batches = 1;
  size_t batch_stride = 0;

  size_t index(size_t batch, size_t row, size_t column, bool transposed = false) const {
    return batch * batch_stride + (transposed ? row * leading + column : column * leading + row);
  }
  float get(const void* data, size_t at) const {
    return lockstep::kernel::ConstElements{.data = data, .element = element}.get(0, at);
  }
};

struct Operation {
  bool transposes_a = false;
  bool transposes_b = false;
  bool adds_bias = false;
  const void* bias = nullptr;
};

// The library's handles point at room that only it may read.
template <class Content, class Handle>
cublasStatus_t create(Handle* handle, const Content& content) {
  *handle = reinterpret_cast<Handle>(new Content(content));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Content, class Handle>
cublasStatus_t destroy(Handle handle) {
  delete reinterpret_cast<Content*>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

struct Multiplication {
  Operation operation;
  const void* a;
  const void* b;
  const void* addend;  // Null if its share is 0.
  void* d;
  Layout a_layout, b_layout, d_layout;
  bool backwards = d_layout.batches > 1 && has_fault("batches-add-backwards");

  float element(size_t batch, size_t row, size_t column) const {
    const size_t depth = operation.transposes_a ? a_layout.rows : a_layout.columns;
    float total = 0;
    for (size_t turn = 0; turn < depth; ++turn) {
      const size_t i = backwards ? depth - 1 - turn : turn;
      total += a_layout.get(a, a_layout.index(batch, row, i, operation.transposes_a)) *
               b_layout.get(b, b_layout.index(batch, i, column, operation.transposes_b));
    }
    if (addend != nullptr) total += d_layout.get(addend, d_layout.index(batch, row, column));
    return operation.adds_bias ? total + d_layout.get(operation.bias, row) : total;
  }

  bool operator()() const {
    const lockstep::kernel::Elements results{.data = d, .element = d_layout.element};
    for (std::int32_t batch = 0; batch < d_layout.batches; ++batch) {
      for (size_t column = 0; column < d_layout.columns; ++column) {
        for (size_t row = 0; row < d_layout.rows; ++row)
          results.set(0, d_layout.index(batch, row, column), element(batch, row, column));
      }
    }
    return true;
  }
};

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the declarations are NVIDIA's.

size_t cublasLtGetVersion() { return has_fault("another-cublas") ? 130201 : 130100; }
const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "a fault"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* /*handle*/) {
  return has_fault("no-cublas") ? CUBLAS_STATUS_NOT_INITIALIZED : CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtDestroy(cublasLtHandle_t /*handle*/) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t /*arithmetic*/,
                                        cudaDataType_t /*scale*/) {
  return create(operation, Operation{});
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy<Operation>(operation);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute, const void* value,
                                              size_t /*size*/) {
  auto& operation = *reinterpret_cast<Operation*>(handle);
  const std::int32_t number = *static_cast<const std::int32_t*>(value);
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSA) operation.transposes_a = number == CUBLAS_OP_T;
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSB) operation.transposes_b = number == CUBLAS_OP_T;
  if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE) operation.adds_bias = number == CUBLASLT_EPILOGUE_BIAS;
  if (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER)
    operation.bias = *static_cast<const void* const*>(value);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  using enum lockstep::kernel::Element;
  return create(layout, Layout{type == CUDA_R_16BF ? kBFloat16 : kFloat32, rows, columns,
                               static_cast<size_t>(leading)});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy<Layout>(layout); }

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                size_t size) {
  auto& layout = *reinterpret_cast<Layout*>(handle);
  std::memcpy(attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT ? static_cast<void*>(&layout.batches)
                                                              : &layout.batch_stride,
              value, size);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* /*preference*/) {
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t /*preference*/) {
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t,
                                                    cublasLtMatmulPreferenceAttributes_t, const void*,
                                                    size_t) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
  results[0] = {};
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                       cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                       const cublasLtMatmulAlgo_t*, cublasLtMatmulHeuristicResult_t*) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void*, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void* c, cublasLtMatrixLayout_t, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t*, void*, size_t,
                              cudaStream_t stream) {
  const auto layout = [](cublasLtMatrixLayout_t handle) { return *reinterpret_cast<Layout*>(handle); };
  lockstep::testing::note_call("library");
  const Multiplication work{*reinterpret_cast<Operation*>(operation),
                            a,
                            b,
                            *static_cast<const float*>(beta) == 0 ? nullptr : c,
                            d,
                            layout(a_layout),
                            layout(b_layout),
                            layout(d_layout)};
  return lockstep::testing::issue_on_fake_stream(stream, work) == cudaSuccess
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_EXECUTION_FAILED;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
