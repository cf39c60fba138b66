#include "ops/kernels/cuda/launch.h"

namespace lockstep::gpu {
namespace {

template <Precision kPrecision>
__device__ void multiply_add(float* sums, const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  if constexpr (kPrecision == Precision::kBf16) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }
}

struct CudaBlock {
  template <class T>
  struct Own {
    T value;
    __device__ T& operator[](unsigned /*thread*/) { return value; }
  };

  // A warp is used as a whole or not at all.
  template <Precision kPrecision, class IsUsed, class Load>
  __device__ void warp_product(Own<TileSums>& sums, const IsUsed& is_used, const Load& load) const {
    if (!is_used(threadIdx.x)) return;
    __syncwarp();
    const Fragments fragments = load(threadIdx.x);
    LOCKSTEP_UNROLL
    for (unsigned i = 0; i < 4; ++i)
      multiply_add<kPrecision>(&sums.value.value[4 * i], fragments.a, fragments.b[i]);
  }

  template <class Body>
  __device__ void each(const Body& body) const {
    body(threadIdx.x);
  }

  template <class Body>
  __device__ void phase(const Body& body) const {
    __syncthreads();  // Code outside a phase may still be reading shared memory.
    body(threadIdx.x);
    __syncthreads();
  }
};

// Four blocks on a multiprocessor leave each thread 64 registers.
template <class Kernel>
constexpr unsigned kBlocksAtOnce = 4;
template <class Kernel>
  requires(Kernel::kBlocksAtOnce > 0)
constexpr unsigned kBlocksAtOnce<Kernel> = Kernel::kBlocksAtOnce;

template <class Kernel>
__global__ void __launch_bounds__(kBlockThreads, kBlocksAtOnce<Kernel>)
    run_grid(const __grid_constant__ Kernel kernel) {
  extern __shared__ __align__(16) unsigned char memory[];
  run_block(kernel, CudaBlock{}, *reinterpret_cast<typename Kernel::Shared*>(memory), blockIdx.x, gridDim.x);
}

template <class Kernel>
cudaError_t describe(const Kernel& kernel, unsigned most_blocks, KernelCall& call) {
  constexpr unsigned kShared = sizeof(typename Kernel::Shared);
  static_assert(kShared <= 99 * 1024, "every supported GPU gives a block this much");
  call = {reinterpret_cast<void*>(run_grid<Kernel>), grid_blocks(kernel, most_blocks), kShared,
          const_cast<Kernel*>(&kernel)};
  return kShared <= 48 * 1024
             ? cudaSuccess
             : cudaFuncSetAttribute(run_grid<Kernel>, cudaFuncAttributeMaxDynamicSharedMemorySize, kShared);
}

}  // namespace

cudaError_t describe_launch(const Launch& launch, unsigned most_blocks, KernelCall& call) {
  return std::visit([&](const auto& kernel) { return describe(kernel, most_blocks, call); }, launch);
}

}  // namespace lockstep::gpu
