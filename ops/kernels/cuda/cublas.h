#pragma once

#include <cublasLt.h>

#include <map>
#include <optional>
#include <string>

#include "devices/device.h"
#include "ops/kernels/cuda/product.h"

namespace lockstep::gpu {

// cuBLASLt's entry points. The library is large and may be absent, so it is loaded only for a GPU job.
struct CublasLibrary {
  static CublasLibrary load();

  decltype(&cublasLtGetVersion) version = nullptr;
  decltype(&cublasLtCreate) create = nullptr;
  decltype(&cublasLtDestroy) destroy = nullptr;
  decltype(&cublasLtGetStatusString) status_text = nullptr;
  decltype(&cublasLtMatmulDescCreate) create_operation = nullptr;
  decltype(&cublasLtMatmulDescSetAttribute) set_operation = nullptr;
  decltype(&cublasLtMatmulDescDestroy) destroy_operation = nullptr;
  decltype(&cublasLtMatrixLayoutCreate) create_layout = nullptr;
  decltype(&cublasLtMatrixLayoutSetAttribute) set_layout = nullptr;
  decltype(&cublasLtMatrixLayoutDestroy) destroy_layout = nullptr;
  decltype(&cublasLtMatmulPreferenceCreate) create_preference = nullptr;
  decltype(&cublasLtMatmulPreferenceSetAttribute) set_preference = nullptr;
  decltype(&cublasLtMatmulPreferenceDestroy) destroy_preference = nullptr;
  decltype(&cublasLtMatmulAlgoGetHeuristic) suggest = nullptr;
  decltype(&cublasLtMatmulAlgoCheck) check = nullptr;
  decltype(&cublasLtMatmul) multiply = nullptr;
};

// Products in tf32 and bf16, with one algorithm pinned for each shape of a lane. A lane always gets the bits
// of a call with that lane alone: lanes share a call only once that has been seen to change nothing. One
// thread uses it at a time, on which its GPU is the current one.
class Cublas {
 public:
  // What NVIDIA advises for Hopper, and more than enough before it.
  static constexpr size_t kWorkspaceBytes = size_t{32} << 20U;

  // All products run on `stream`, which is the device's, or in graphs that are launched on it.
  Cublas(const CublasLibrary& library, Device& device, cudaStream_t stream);
  Cublas(const Cublas&) = delete;
  Cublas& operator=(const Cublas&) = delete;
  ~Cublas();

  // Such as "13.1.0".
  std::string version() const;
  // False if there is no repeatable algorithm for the shape. It waits for the device the first time that it
  // meets a shape at a count of lanes.
  bool takes(const Product& product);
  // For a product that it takes. `stream` is its own, or one that is being captured.
  void multiply(const Product& product, cudaStream_t stream);

 private:
  using Algorithm = cublasLtMatmulAlgo_t;
  struct Pinned {
    std::optional<Algorithm> algorithm;
    std::map<size_t, bool> batches;  // By count of lanes: whether they may share a call.
  };

  std::optional<Algorithm> choose(Product product) const;
  bool can_run(const Algorithm& algorithm, const Product& product) const;
  bool batching_keeps_the_bits(const Algorithm& algorithm, Product product) const;
  void call(const Algorithm& algorithm, const Product& product, cudaStream_t stream) const;

  CublasLibrary library_;
  Device& device_;
  cudaStream_t stream_;
  Bytes workspace_;
  cublasLtHandle_t handle_ = nullptr;
  std::map<Product::Shape, Pinned> pinned_;  // A job has three shapes for each layer.
};

}  // namespace lockstep::gpu
