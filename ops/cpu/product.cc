#include "ops/cpu/product.h"

#include <fmt/format.h>
#include <oneapi/dnnl/dnnl_debug.h>

#include <array>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>

#include "base/bytes.h"

// Declared here, since omp.h comes with a compiler and not with the library that oneDNN loads.
extern "C" void omp_set_num_threads(int threads);

namespace lockstep::cpu {
namespace {

using Desc = dnnl::memory::desc;

dnnl::memory::data_type type_of(Precision precision) {
  return precision == Precision::kBf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

Desc strided(std::size_t rows, std::size_t width, std::size_t row_stride, std::size_t column_stride,
             Precision precision = Precision::kFp32) {
  const auto dim = [](std::size_t value) { return static_cast<dnnl::memory::dim>(value); };
  return {
      {dim(rows), dim(width)}, type_of(precision), dnnl::memory::dims{dim(row_stride), dim(column_stride)}};
}

Desc described(Factor matrix) {
  return strided(matrix.rows, matrix.width, matrix.stride, 1, matrix.precision);
}

// A primitive with its arguments, which each call points at new data.
struct Call {
  dnnl::primitive primitive;
  std::unordered_map<int, dnnl::memory> arguments;
  std::size_t scratch_size = 0;

  void point(int argument, const void* data) {
    arguments.at(argument).set_data_handle(const_cast<void*>(data));
  }
};

// Each thread has its own calls, so none takes a lock; oneDNN shares the generated code between them.
class ThreadContext {
 public:
  enum Kind : std::uint8_t { kPack, kPacked, kPackedWithBias, kTransposed };
  using Key = std::pair<Precision, std::array<std::size_t, 7>>;

  static ThreadContext& get() {
    thread_local ThreadContext context;
    return context;
  }

  template <class Make>
  Call& find(const Key& key, const Make& make) {
    if (const auto found = calls_.find(key); found != calls_.end()) return found->second;
    if (calls_.size() >= kMostCalls) calls_.clear();
    return calls_.emplace(key, make()).first->second;
  }

  void clear() {
    calls_.clear();
    scratch_ = {};
  }

  void execute(Call& call) {
    if (scratch_.size() < call.scratch_size) scratch_ = Bytes::allocate(call.scratch_size);
    if (call.scratch_size > 0) call.point(DNNL_ARG_SCRATCHPAD, scratch_.data());
    call.primitive.execute(stream_, call.arguments);
  }

  const Desc& packed_layout(PackedShape shape) {
    constexpr std::size_t kTypicalRows = 256;
    const Key key{shape.precision, {shape.depth, shape.width}};
    if (const auto found = layouts_.find(key); found != layouts_.end()) return found->second;
    if (layouts_.size() >= kMostCalls) layouts_.clear();
    const Desc any(strided(shape.depth, shape.width, shape.width, 1).get_dims(), type_of(shape.precision),
                   dnnl::memory::format_tag::any);
    const dnnl::matmul::primitive_desc typical(
        engine(), strided(kTypicalRows, shape.depth, shape.depth, 1, shape.precision), any,
        strided(kTypicalRows, shape.width, shape.width, 1));
    return layouts_.emplace(key, typical.weights_desc()).first->second;
  }

  static Call product(const Desc& left, const Desc& right, const Desc& bias, const Desc& result) {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);  // Whatever the environment says.
    const dnnl::matmul::primitive_desc plan(engine(), left, right, bias, result, attributes);
    Call call{
        dnnl::matmul(plan),
        {{DNNL_ARG_SRC, unbound(left)}, {DNNL_ARG_WEIGHTS, unbound(right)}, {DNNL_ARG_DST, unbound(result)}},
        plan.scratchpad_desc().get_size()};
    if (!bias.is_zero()) call.arguments.emplace(DNNL_ARG_BIAS, unbound(bias));
    if (call.scratch_size > 0) call.arguments.emplace(DNNL_ARG_SCRATCHPAD, unbound(plan.scratchpad_desc()));
    return call;
  }

  static Call reorder(const Desc& from, const Desc& to) {
    return {dnnl::reorder(dnnl::reorder::primitive_desc(engine(), from, engine(), to)),
            {{DNNL_ARG_FROM, unbound(from)}, {DNNL_ARG_TO, unbound(to)}}};
  }

 private:
  static constexpr std::size_t kMostCalls = 1024;

  ThreadContext() { omp_set_num_threads(1); }

  static const dnnl::engine& engine() {
    static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
    return cpu;
  }

  static dnnl::memory unbound(const Desc& desc) { return {desc, engine(), DNNL_MEMORY_NONE}; }

  dnnl::stream stream_{engine()};
  std::map<Key, Call> calls_;
  std::map<Key, Desc> layouts_;
  Bytes scratch_;
};

void run_product(ThreadContext& context, Call& call, const void* left, const void* right, float* result) {
  call.point(DNNL_ARG_SRC, left);
  call.point(DNNL_ARG_WEIGHTS, right);
  call.point(DNNL_ARG_DST, result);
  context.execute(call);
}

}  // namespace

void forget_products() {
  ThreadContext::get().clear();
  const int capacity = dnnl::get_primitive_cache_capacity();
  dnnl::set_primitive_cache_capacity(0);
  dnnl::set_primitive_cache_capacity(capacity);
}

std::string product_library() {
  const dnnl::version_t& version = *dnnl::version();
  // Later extensions add no fp32 kernels, so naming them would keep processors with equal bits apart.
  dnnl_cpu_isa_t isa = dnnl_get_effective_cpu_isa();
  for (const dnnl_cpu_isa_t base : {dnnl_cpu_isa_avx512_core, dnnl_cpu_isa_avx2}) {
    if ((isa & base) != base) continue;
    isa = base;
    break;
  }
  std::string_view instructions = dnnl_cpu_isa2str(isa);
  if (constexpr std::string_view kPrefix = "cpu_isa_"; instructions.starts_with(kPrefix))
    instructions.remove_prefix(kPrefix.size());
  return fmt::format("oneDNN {}.{}.{} on {}", version.major, version.minor, version.patch, instructions);
}

bool multiplies_bf16() {
  const auto wanted = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

std::size_t packed_size(PackedShape shape) {
  return round_up(ThreadContext::get().packed_layout(shape).get_size(), 64);
}

void pack(PackedShape shape, const float* source, std::size_t depth_stride, std::size_t width_stride,
          std::byte* packed) {
  ThreadContext& context = ThreadContext::get();
  Call& call = context.find(
      {shape.precision, {ThreadContext::kPack, shape.depth, shape.width, depth_stride, width_stride}}, [&] {
        return ThreadContext::reorder(strided(shape.depth, shape.width, depth_stride, width_stride),
                                      context.packed_layout(shape));
      });
  call.point(DNNL_ARG_FROM, source);
  call.point(DNNL_ARG_TO, packed);
  context.execute(call);
}

void multiply_packed(Factor x, const std::byte* packed, const float* bias, Matrix y) {
  ThreadContext& context = ThreadContext::get();
  const auto kind = bias == nullptr ? ThreadContext::kPacked : ThreadContext::kPackedWithBias;
  Call& call = context.find({x.precision, {kind, x.rows, x.width, y.width, x.stride, y.stride}}, [&] {
    return ThreadContext::product(described(x), context.packed_layout({x.width, y.width, x.precision}),
                                  bias == nullptr ? Desc() : strided(1, y.width, y.width, 1), described(y));
  });
  if (bias != nullptr) call.point(DNNL_ARG_BIAS, bias);
  run_product(context, call, x.data, packed, y.data);
}

void multiply_transposed(Factor a, Factor b, Matrix y) {
  ThreadContext& context = ThreadContext::get();
  Call& call = context.find(
      {a.precision, {ThreadContext::kTransposed, a.rows, a.width, b.width, a.stride, b.stride, y.stride}},
      [&] {
        return ThreadContext::product(strided(a.width, a.rows, 1, a.stride, a.precision), described(b),
                                      Desc(), described(y));
      });
  run_product(context, call, a.data, b.data, y.data);
}

}  // namespace lockstep::cpu
