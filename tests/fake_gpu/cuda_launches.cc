// Kernel launches and graphs for the fake CUDA runtime. A kernel's grid runs as loops on the host.

#include <bit>
#include <csignal>
#include <fstream>
#include <list>

#include "ops/kernels/cuda/launch.h"
#include "tests/devices/fake_cuda_runtime.h"
#include "tests/fake_gpu/faults.h"
#include "tests/ops/kernels/cuda_on_host.h"

using Work = std::vector<std::function<bool()>>;

struct CUgraphNode_st {
  size_t place = 0;
  Work work;
};

struct CUgraph_st {
  std::list<CUgraphNode_st> nodes;

  Work flattened() const {
    Work all;
    for (const CUgraphNode_st& node : nodes) all.insert(all.end(), node.work.begin(), node.work.end());
    return all;
  }
};

struct CUgraphExec_st {
  std::vector<Work> nodes;
};

namespace {

using lockstep::gpu::Launch;
using lockstep::testing::has_argument;
using lockstep::testing::has_fault;
using lockstep::testing::issue_on_fake_stream;
using lockstep::testing::note_call;

// As CUDA does, it copies the arguments at once.
std::function<bool()> kernel_work(void** arguments) {
  Launch launch = *static_cast<const Launch*>(arguments[0]);
  if (auto* attend = std::get_if<lockstep::gpu::AttendBackward<lockstep::Precision::kBf16>>(&launch))
    attend->scale *= has_fault("wrong-attention") ? 2 : 1;
  static const bool kDropsATerm =
      has_fault("wrong-product") || (has_fault("wrong-product-in-workers") && has_argument("--member"));
  static const bool kFlipsABit = has_fault("worker-2-flips-a-bit") && has_argument("worker-2");
  float* flipped = nullptr;
  if (auto* tiled = std::get_if<lockstep::gpu::TiledProduct>(&launch)) {
    auto& a = tiled->product.a;
    const auto& d = tiled->product.d;
    (a.transposed ? a.rows : a.columns) -= kDropsATerm ? 1 : 0;
    // The self-test has no layer of this width.
    if (kFlipsABit && d.columns == 7) flipped = d.data;
  }
  return [launch, flipped] {
    static unsigned turn = 0;
    lockstep::testing::run_on_host(launch, turn++);
    if (flipped != nullptr) *flipped = std::bit_cast<float>(std::bit_cast<std::uint32_t>(*flipped) ^ 1U);
    return true;
  };
}

// Only chains are known here.
cudaError_t append(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* earlier, size_t count,
                   Work work) {
  if (graph->nodes.empty() ? count != 0 : count != 1 || *earlier != &graph->nodes.back())
    return cudaErrorInvalidValue;
  *node = &graph->nodes.emplace_back(CUgraphNode_st{graph->nodes.size(), std::move(work)});
  return cudaSuccess;
}

cudaError_t update(cudaGraphExec_t graph, cudaGraphNode_t node, Work work) {
  note_call("update");
  Work& old = graph->nodes.at(node->place);
  if (old.size() != work.size() || has_fault("no-graph-updates")) return cudaErrorInvalidValue;
  old = std::move(work);
  return cudaSuccess;
}

}  // namespace

// It takes the place of launch.cu. The argument is the whole Launch, which says what kernel it is.
cudaError_t lockstep::gpu::describe_launch(const Launch& launch, unsigned /*most_blocks*/, KernelCall& call) {
  if (has_fault("crash")) static_cast<void>(std::raise(SIGKILL));
  call = {.argument = const_cast<Launch*>(&launch)};
  return cudaSuccess;
}

// It takes the place of key_sort.cu.
cudaError_t lockstep::gpu::sort_keys(KeySort& sort, cudaStream_t stream) {
  if (sort.scratch == nullptr) {
    sort.scratch_bytes = sort.count;
    return cudaSuccess;
  }
  note_call("library");
  return issue_on_fake_stream(stream, [sort] {
    testing::sort_on_host(sort);
    return true;
  });
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the declarations are NVIDIA's.

// While the profiler is on, it lists each launch in the file FAKE_PROFILE.
cudaError_t cudaLaunchKernel(const void* /*function*/, dim3 /*grid*/, dim3 /*block*/, void** arguments,
                             size_t /*shared_bytes*/, cudaStream_t stream) {
  if (const char* file = std::getenv("FAKE_PROFILE");
      file != nullptr && lockstep::testing::fake_cuda.profiling)
    std::ofstream(file, std::ios::app)
        << "kernel" << static_cast<const Launch*>(arguments[0])->index() << '\n';
  note_call("launch");
  return issue_on_fake_stream(stream, kernel_work(arguments));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t /*stream*/, cudaStreamCaptureMode /*mode*/) {
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = new CUgraph_st{{{0, lockstep::testing::take_from_fake_stream(stream)}}};
  return cudaSuccess;
}

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned /*flags*/) {
  *graph = new CUgraph_st;
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* earlier,
                                   size_t count, const cudaKernelNodeParams* kernel) {
  return append(node, graph, earlier, count, {kernel_work(kernel->kernelParams)});
}

cudaError_t cudaGraphAddChildGraphNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                       const cudaGraphNode_t* earlier, size_t count, cudaGraph_t child) {
  return append(node, graph, earlier, count, child->flattened());
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  note_call("instantiate");
  *ready = new CUgraphExec_st;
  for (const CUgraphNode_st& node : graph->nodes) (*ready)->nodes.push_back(node.work);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t graph, cudaGraphNode_t node,
                                             const cudaKernelNodeParams* kernel) {
  return update(graph, node, {kernel_work(kernel->kernelParams)});
}

cudaError_t cudaGraphExecChildGraphNodeSetParams(cudaGraphExec_t graph, cudaGraphNode_t node,
                                                 cudaGraph_t child) {
  return update(graph, node, child->flattened());
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  note_call("graph");
  return issue_on_fake_stream(stream, [nodes = graph->nodes] {
    for (const Work& node : nodes) {
      for (const auto& work : node) work();
    }
    return true;
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
