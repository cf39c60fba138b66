#include <fmt/format.h>

#include <cstdlib>
#include <string_view>
#include <vector>

#include "devices/cuda_device.h"
#include "ops/kernels/cuda/cublas.h"
#include "ops/kernels/cuda/launch.h"
#include "ops/kernels/kernels.h"

namespace lockstep {
namespace {

// Several times what a multiprocessor holds at once, so that uneven tiles even out.
constexpr unsigned kBlocksPerMultiprocessor = 32;

template <class Handle>
using CudaOwned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

gpu::KernelCall call_of(const CudaDevice& device, const gpu::Launch& kernel) {
  gpu::KernelCall call;
  check_cuda(gpu::describe_launch(kernel, device.multiprocessors() * kBlocksPerMultiprocessor, call),
             "prepare a kernel");
  return call;
}

void sort_on(cudaStream_t stream, gpu::KeySort sort) { check_cuda(gpu::sort_keys(sort, stream), "sort ids"); }

// A chain with a node for each task. A product or a sort is a child graph of whatever its library launches.
class CudaGraph final : public gpu::Replay {
 public:
  CudaGraph(const CudaDevice& device, gpu::Cublas& cublas, std::span<const gpu::Task> tasks)
      : device_(device), cublas_(cublas) {
    device_.stream();
    cudaStream_t stream = nullptr;
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
    capturing_.reset(stream);
    cudaGraph_t graph = nullptr;
    check_cuda(cudaGraphCreate(&graph, 0), "create a graph");
    graph_.reset(graph);
    nodes_.reserve(tasks.size());
    for (const gpu::Task& task : tasks) nodes_.push_back(append(task));
    cudaGraphExec_t ready = nullptr;
    check_cuda(cudaGraphInstantiateWithFlags(&ready, graph, 0), "instantiate a graph");
    ready_.reset(ready);
  }

  void change(std::size_t place, const gpu::Task& task) override {
    device_.stream();
    if (const auto* kernel = std::get_if<gpu::Launch>(&task)) {
      gpu::KernelCall call = call_of(device_, *kernel);
      const cudaKernelNodeParams parameters = parameters_of(call);
      check_cuda(cudaGraphExecKernelNodeSetParams(ready_.get(), nodes_[place], &parameters),
                 "update a graph's kernel");
    } else {
      check_cuda(cudaGraphExecChildGraphNodeSetParams(ready_.get(), nodes_[place], capture(task).get()),
                 "update a library's call in a graph");
    }
  }

  void launch() override { check_cuda(cudaGraphLaunch(ready_.get(), device_.stream()), "launch a graph"); }

 private:
  static cudaKernelNodeParams parameters_of(gpu::KernelCall& call) {
    return {call.function, call.blocks, gpu::kBlockThreads, call.shared_bytes, &call.argument};
  }

  cudaGraphNode_t append(const gpu::Task& task) {
    const cudaGraphNode_t* const last = nodes_.empty() ? nullptr : &nodes_.back();
    const std::size_t before = nodes_.empty() ? 0 : 1;
    cudaGraphNode_t node = nullptr;
    if (const auto* kernel = std::get_if<gpu::Launch>(&task)) {
      gpu::KernelCall call = call_of(device_, *kernel);
      const cudaKernelNodeParams parameters = parameters_of(call);
      check_cuda(cudaGraphAddKernelNode(&node, graph_.get(), last, before, &parameters), "add a kernel");
    } else {
      check_cuda(cudaGraphAddChildGraphNode(&node, graph_.get(), last, before, capture(task).get()),
                 "add a library's call");
    }
    return node;
  }

  // Relaxed, since the library may load its kernels meanwhile, and other threads go on allocating.
  CudaOwned<cudaGraph_t> capture(const gpu::Task& task) {
    check_cuda(cudaStreamBeginCapture(capturing_.get(), cudaStreamCaptureModeRelaxed), "begin a capture");
    std::exception_ptr fault;
    try {
      const auto* product = std::get_if<gpu::Product>(&task);
      product != nullptr ? cublas_.multiply(*product, capturing_.get())
                         : sort_on(capturing_.get(), std::get<gpu::KeySort>(task));
    } catch (...) {
      fault = std::current_exception();
    }
    cudaGraph_t graph = nullptr;
    const cudaError_t status = cudaStreamEndCapture(capturing_.get(), &graph);
    CudaOwned<cudaGraph_t> owned(graph, cudaGraphDestroy);
    if (fault) std::rethrow_exception(fault);
    check_cuda(status, "capture a library's call");
    return owned;
  }

  const CudaDevice& device_;
  gpu::Cublas& cublas_;
  CudaOwned<cudaStream_t> capturing_{nullptr, cudaStreamDestroy};
  CudaOwned<cudaGraph_t> graph_{nullptr, cudaGraphDestroy};
  CudaOwned<cudaGraphExec_t> ready_{nullptr, cudaGraphExecDestroy};  // CUDA lets a launch of it finish.
  std::vector<cudaGraphNode_t> nodes_;
};

class StreamQueue final : public gpu::Queue {
 public:
  // cuBLASLt belongs to the GPU that is current when it starts.
  explicit StreamQueue(CudaDevice& device)
      : device_(device), cublas_(gpu::CublasLibrary::load(), device, device.stream()) {}

  // NVIDIA repeats a product's bits only on one version, architecture and count of multiprocessors.
  std::string library() const override {
    return fmt::format("cuBLASLt {} on {} SMs of sm_{}", cublas_.version(), device_.multiprocessors(),
                       device_.architecture());
  }

  void launch(const gpu::Launch& kernel) override {
    cudaStream_t stream = device_.stream();
    gpu::KernelCall call = call_of(device_, kernel);
    check_cuda(cudaLaunchKernel(call.function, call.blocks, gpu::kBlockThreads, &call.argument,
                                call.shared_bytes, stream),
               "launch a kernel");
  }

  bool takes(const gpu::Product& product) override {
    device_.stream();
    return cublas_.takes(product);
  }
  void multiply(const gpu::Product& product) override { cublas_.multiply(product, device_.stream()); }

  std::size_t scratch_bytes(const gpu::KeySort& sort) override {
    gpu::KeySort asked = sort;
    check_cuda(gpu::sort_keys(asked, device_.stream()), "plan a sort");
    return asked.scratch_bytes;
  }
  void sort(const gpu::KeySort& sort) override { sort_on(device_.stream(), sort); }

  std::unique_ptr<gpu::Replay> prepare(std::span<const gpu::Task> tasks) override {
    const char* choice = std::getenv("LOCKSTEP_CUDA_GRAPHS");
    if (choice != nullptr && std::string_view(choice) == "off") return nullptr;
    return std::make_unique<CudaGraph>(device_, cublas_, tasks);
  }

 private:
  const CudaDevice& device_;
  gpu::Cublas cublas_;
};

}  // namespace

std::shared_ptr<Kernels> cuda_kernels(const std::shared_ptr<Device>& gpu) {
  auto* device = dynamic_cast<CudaDevice*>(gpu.get());
  require(device != nullptr, "CUDA kernels run on a CUDA device");
  return gpu::queue_kernels(gpu, std::make_unique<StreamQueue>(*device));
}

}  // namespace lockstep
