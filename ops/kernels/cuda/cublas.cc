#include "ops/kernels/cuda/cublas.h"

#include <fmt/format.h>

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/error.h"
#include "base/log.h"
#include "base/numeric/philox.h"
#include "base/shared_library.h"

namespace lockstep::gpu {
namespace {

// The heuristic is always asked about this many lanes, however many there are.
constexpr size_t kNominalLanes = 8;
constexpr int kSuggestions = 8;

template <class T>
using Owned = std::unique_ptr<T, cublasStatus_t (*)(T*)>;

void check(const CublasLibrary& library, cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw failure(fmt::format("cuBLASLt cannot {}: {}", action, library.status_text(status)));
}

// The library checks the size of `value` against the attribute's.
template <class Setter, class Object, class Attribute, class Value>
void set(const CublasLibrary& library, Setter setter, Object* object, Attribute attribute, Value value) {
  check(library, setter(object, attribute, static_cast<const void*>(&value), sizeof(value)),
        "set an attribute");
}

template <class T>
Owned<cublasLtMatrixLayoutOpaque_t> describe_layout(const CublasLibrary& library, const Operand<T>& operand,
                                                    cudaDataType type, size_t lanes) {
  cublasLtMatrixLayout_t layout = nullptr;
  check(library,
        library.create_layout(&layout, type, operand.rows, operand.columns,
                              static_cast<std::int64_t>(operand.leading)),
        "describe a matrix");
  Owned<cublasLtMatrixLayoutOpaque_t> owned(layout, library.destroy_layout);
  set(library, library.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
      static_cast<std::int32_t>(lanes));
  set(library, library.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
      static_cast<std::int64_t>(operand.lane_stride));
  return owned;
}

// Both add in fp32.
cublasComputeType_t arithmetic_of(Precision precision) {
  return precision == Precision::kTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

cudaDataType factor_type(Precision precision) {
  return precision == Precision::kBf16 ? CUDA_R_16BF : CUDA_R_32F;
}

Owned<cublasLtMatmulDescOpaque_t> describe_operation(const CublasLibrary& library, const Product& product) {
  cublasLtMatmulDesc_t operation = nullptr;
  check(library, library.create_operation(&operation, arithmetic_of(product.precision), CUDA_R_32F),
        "describe a product");
  Owned<cublasLtMatmulDescOpaque_t> owned(operation, library.destroy_operation);
  const auto form = [](bool transposed) -> std::int32_t { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  set(library, library.set_operation, operation, CUBLASLT_MATMUL_DESC_TRANSA, form(product.a.transposed));
  set(library, library.set_operation, operation, CUBLASLT_MATMUL_DESC_TRANSB, form(product.b.transposed));
  if (product.bias != nullptr) {
    set(library, library.set_operation, operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
        std::uint32_t{CUBLASLT_EPILOGUE_BIAS});
    set(library, library.set_operation, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
  }
  return owned;
}

struct Description {
  Description(const CublasLibrary& library, const Product& product)
      : operation(describe_operation(library, product)),
        a(describe_layout(library, product.a, factor_type(product.precision), product.lanes)),
        b(describe_layout(library, product.b, factor_type(product.precision), product.lanes)),
        d(describe_layout(library, product.d, product.narrow ? CUDA_R_16BF : CUDA_R_32F, product.lanes)) {}

  Owned<cublasLtMatmulDescOpaque_t> operation;
  Owned<cublasLtMatrixLayoutOpaque_t> a, b, d;
};

// Only algorithms that run on any aligned operands, and do not split a sum. Without a split there
// are no atomics.
Owned<cublasLtMatmulPreferenceOpaque_t> repeatable_algorithms(const CublasLibrary& library) {
  cublasLtMatmulPreference_t preference = nullptr;
  check(library, library.create_preference(&preference), "describe a search");
  Owned<cublasLtMatmulPreferenceOpaque_t> owned(preference, library.destroy_preference);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    set(library, library.set_preference, preference, attribute, value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{Cublas::kWorkspaceBytes});
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_NONE});
  for (const auto alignment :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    prefer(alignment, std::uint32_t{kTensorAlignment});
  }
  return owned;
}

std::string size_text(const Product& product) {
  return fmt::format("{} x {} x {}", product.d.rows, product.depth(), product.d.columns);
}

size_t factor_bytes(const Product& product) { return product.precision == Precision::kBf16 ? 2 : 4; }
size_t result_bytes(const Product& product) { return product.narrow ? 2 : 4; }

Product lane_of(Product product, size_t lane) {
  for (Operand<const void>* factor : {&product.a, &product.b})
    factor->data =
        static_cast<const std::byte*>(factor->data) + lane * factor->lane_stride * factor_bytes(product);
  product.d.data = reinterpret_cast<float*>(reinterpret_cast<std::byte*>(product.d.data) +
                                            lane * product.d.lane_stride * result_bytes(product));
  if (product.addend != nullptr) product.addend += lane * product.d.lane_stride;
  product.lanes = 1;
  return product;
}

// Points the factor at random numbers, which are the same for every lane, and returns their memory.
Bytes randomise(Device& device, const Product& product, Operand<const void>& factor, std::uint64_t seed) {
  const size_t count = factor.leading * factor.columns;
  const Bytes lane = Bytes::allocate(count * factor_bytes(product));
  const kernel::Elements elements =
      stored(Matrix{reinterpret_cast<float*>(lane.data())}, product.precision == Precision::kBf16);
  for (size_t i = 0; i < count; ++i) elements.set(0, i, numeric::signed_unit(scatter(2 * i + seed) >> 32U));
  const Bytes uploaded = device.upload_bytes(lane);
  if (factor.lane_stride > 0) factor.lane_stride = count;
  Bytes all = device.allocate_bytes(lane.size() * (factor.lane_stride > 0 ? product.lanes : 1));
  for (size_t first = 0; first < all.size(); first += lane.size())
    device.copy(uploaded, all.slice(first, lane.size()));
  factor.data = all.data();
  return all;
}

}  // namespace

CublasLibrary CublasLibrary::load() {
  const SharedLibrary file("cuBLASLt", fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR).c_str(),
                           LOCKSTEP_CUDA_LIBRARY_DIR, ", or set cluster.device = \"cpu\"");
  CublasLibrary library;
  file.find(library.version, "cublasLtGetVersion");
  file.find(library.create, "cublasLtCreate");
  file.find(library.destroy, "cublasLtDestroy");
  file.find(library.status_text, "cublasLtGetStatusString");
  file.find(library.create_operation, "cublasLtMatmulDescCreate");
  file.find(library.set_operation, "cublasLtMatmulDescSetAttribute");
  file.find(library.destroy_operation, "cublasLtMatmulDescDestroy");
  file.find(library.create_layout, "cublasLtMatrixLayoutCreate");
  file.find(library.set_layout, "cublasLtMatrixLayoutSetAttribute");
  file.find(library.destroy_layout, "cublasLtMatrixLayoutDestroy");
  file.find(library.create_preference, "cublasLtMatmulPreferenceCreate");
  file.find(library.set_preference, "cublasLtMatmulPreferenceSetAttribute");
  file.find(library.destroy_preference, "cublasLtMatmulPreferenceDestroy");
  file.find(library.suggest, "cublasLtMatmulAlgoGetHeuristic");
  file.find(library.check, "cublasLtMatmulAlgoCheck");
  file.find(library.multiply, "cublasLtMatmul");
  return library;
}

Cublas::Cublas(const CublasLibrary& library, Device& device, cudaStream_t stream)
    : library_(library),
      device_(device),
      stream_(stream),
      workspace_(device.allocate_bytes(kWorkspaceBytes)) {
  check(library_, library_.create(&handle_), "start");
}

Cublas::~Cublas() { library_.destroy(handle_); }

std::string Cublas::version() const {
  const size_t number = library_.version();
  return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

bool Cublas::takes(const Product& product) {
  const Product::Shape shape = product.lane_shape();
  if (!pinned_.contains(shape)) pinned_.emplace(shape, Pinned{choose(product), {{1, true}}});
  auto& [algorithm, batches] = pinned_.at(shape);
  if (!algorithm || batches.contains(product.lanes)) return algorithm.has_value();
  const bool batched = can_run(*algorithm, product) && batching_keeps_the_bits(*algorithm, product);
  batches.emplace(product.lanes, batched);
  if (!batched) {
    log_line("warning: " +
             falling_back(fmt::format("cuBLASLt cannot repeat a {} product's bits over {} lanes",
                                      size_text(product), product.lanes),
                          "a call for each lane"));
  }
  return true;
}

void Cublas::multiply(const Product& product, cudaStream_t stream) {
  const auto& [algorithm, batches] = pinned_.at(product.lane_shape());
  if (!algorithm) throw failure("cuBLASLt was given a product that it had declined");
  if (batches.at(product.lanes)) return call(*algorithm, product, stream);
  for (size_t lane = 0; lane < product.lanes; ++lane) call(*algorithm, lane_of(product, lane), stream);
}

std::optional<Cublas::Algorithm> Cublas::choose(Product product) const {
  product.lanes = kNominalLanes;
  product.d.lane_stride =
      product.d.leading * product.d.columns;  // A gradient's depends on the caller's buffer.
  const Description described(library_, product);
  std::array<cublasLtMatmulHeuristicResult_t, kSuggestions> best_first{};
  int found = 0;
  const cublasStatus_t status = library_.suggest(
      handle_, described.operation.get(), described.a.get(), described.b.get(), described.d.get(),
      described.d.get(), repeatable_algorithms(library_).get(), kSuggestions, best_first.data(), &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(library_, status, "choose an algorithm");
  for (const auto& each : std::span(best_first).first(status == CUBLAS_STATUS_SUCCESS ? found : 0)) {
    if (each.state == CUBLAS_STATUS_SUCCESS && can_run(each.algo, lane_of(product, 0))) return each.algo;
  }
  const bool adds = product.addend != nullptr || product.bias != nullptr;
  log_line("warning: " + falling_back("cuBLASLt has no repeatable " + size_text(product) + " product" +
                                          (adds ? " that adds" : ""),
                                      adds ? "a kernel for the sum" : "a slower kernel"));
  return std::nullopt;
}

bool Cublas::can_run(const Algorithm& algorithm, const Product& product) const {
  const Description described(library_, product);
  cublasLtMatmulHeuristicResult_t needs{};
  return library_.check(handle_, described.operation.get(), described.a.get(), described.b.get(),
                        described.d.get(), described.d.get(), &algorithm, &needs) == CUBLAS_STATUS_SUCCESS &&
         needs.workspaceSize <= workspace_.size();
}

// NVIDIA promises nothing here: a kernel may share out a sum by how many tiles the whole call has.
bool Cublas::batching_keeps_the_bits(const Algorithm& algorithm, Product product) const {
  const std::array factors{randomise(device_, product, product.a, 0),
                           randomise(device_, product, product.b, 1)};
  product.d.lane_stride = product.d.leading * product.d.columns;
  if (product.bias != nullptr) product.bias = product.a.data;  // Random numbers, and enough of them.
  const size_t lane_bytes = product.d.lane_stride * result_bytes(product);
  const auto result_of = [&](Product tried) {
    Bytes result = device_.allocate_bytes(tried.lanes * lane_bytes);
    device_.zero(result);  // Columns may have gaps between them.
    tried.d.data = reinterpret_cast<float*>(result.data());
    if (tried.addend != nullptr) tried.addend = tried.d.data;
    call(algorithm, tried, stream_);
    return result;
  };
  const Bytes alone = device_.download_bytes(result_of(lane_of(product, 0)));
  const Bytes together = result_of(product);
  for (size_t first = 0; first < together.size(); first += lane_bytes) {
    if (device_.download_bytes(together.slice(first, lane_bytes)).text() != alone.text()) return false;
  }
  return true;
}

void Cublas::call(const Algorithm& algorithm, const Product& product, cudaStream_t stream) const {
  const Description described(library_, product);
  const float one = 1;
  const float share_of_addend = product.addend != nullptr ? 1 : 0;
  const float* addend = product.addend != nullptr ? product.addend : product.d.data;
  check(library_,
        library_.multiply(handle_, described.operation.get(), &one, product.a.data, described.a.get(),
                          product.b.data, described.b.get(), &share_of_addend, addend, described.d.get(),
                          product.d.data, described.d.get(), &algorithm, workspace_.data(), workspace_.size(),
                          stream),
        "multiply");
}

}  // namespace lockstep::gpu
