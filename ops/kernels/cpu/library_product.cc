#include "ops/kernels/cpu/library_product.h"

#include <fmt/format.h>
#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <vector>

#include "base/bytes.h"
#include "ops/kernels/cpu/onednn.h"

namespace lockstep::cpu {
namespace {

const OneDnn& onednn() { return OneDnn::get(); }

// One of oneDNN's objects, with an owner.
template <class Object, class Create, class... Arguments>
std::shared_ptr<Object> created(dnnl_status_t (*destroy)(Object*), Create create, Arguments... arguments) {
  Object* object = nullptr;
  check_onednn(create(&object, arguments...));
  return {object, destroy};
}

using Desc = std::shared_ptr<dnnl_memory_desc>;
using Plan = std::shared_ptr<dnnl_primitive_desc>;

dnnl_data_type_t type_of(Precision precision) { return precision == Precision::kBf16 ? dnnl_bf16 : dnnl_f32; }

std::array<dnnl_dim_t, DNNL_MAX_NDIMS> as_dims(std::size_t first, std::size_t second) {
  return {static_cast<dnnl_dim_t>(first), static_cast<dnnl_dim_t>(second)};
}

Desc strided(std::size_t rows, std::size_t width, std::size_t row_stride, std::size_t column_stride,
             Precision precision = Precision::kFp32) {
  return created(onednn().destroy_desc, onednn().describe_strided, 2, as_dims(rows, width).data(),
                 type_of(precision), as_dims(row_stride, column_stride).data());
}

Desc described(Factor matrix) {
  return strided(matrix.rows, matrix.width, matrix.stride, 1, matrix.precision);
}

dnnl_engine_t engine() {
  static dnnl_engine* const cpu = [] {
    dnnl_engine_t made = nullptr;
    check_onednn(onednn().create_engine(&made, dnnl_cpu, 0));
    return made;
  }();
  return cpu;
}

// A primitive with its arguments, which each call points at new data.
struct Call {
  explicit Call(const Plan& plan)
      : primitive(created(onednn().destroy_primitive, onednn().create_primitive, plan.get())) {}

  void add(int argument, const_dnnl_memory_desc_t desc) {
    memories.push_back(created(onednn().destroy_memory, onednn().create_memory, desc, engine(), nullptr));
    arguments.push_back({argument, memories.back().get()});
  }

  void point(int argument, const void* data) {
    const auto found = std::ranges::find(arguments, argument, &dnnl_exec_arg_t::arg);
    check_onednn(onednn().point_memory(found->memory, const_cast<void*>(data)));
  }

  std::shared_ptr<dnnl_primitive> primitive;
  std::vector<std::shared_ptr<dnnl_memory>> memories;
  std::vector<dnnl_exec_arg_t> arguments;
  std::size_t scratch_size = 0;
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
    check_onednn(onednn().execute(call.primitive.get(), stream_.get(),
                                  static_cast<int>(call.arguments.size()), call.arguments.data()));
  }

  const Desc& packed_layout(PackedShape shape) {
    constexpr std::size_t kTypicalRows = 256;
    const Key key{shape.precision, {shape.depth, shape.width}};
    if (const auto found = layouts_.find(key); found != layouts_.end()) return found->second;
    if (layouts_.size() >= kMostCalls) layouts_.clear();
    const Desc any =
        created(onednn().destroy_desc, onednn().describe_tagged, 2, as_dims(shape.depth, shape.width).data(),
                type_of(shape.precision), dnnl_format_tag_any);
    const Plan typical =
        created(onednn().destroy_plan, onednn().plan_matmul, engine(),
                strided(kTypicalRows, shape.depth, shape.depth, 1, shape.precision).get(), any.get(), nullptr,
                strided(kTypicalRows, shape.width, shape.width, 1).get(), nullptr);
    const Desc chosen = created(onednn().destroy_desc, onednn().clone_desc,
                                onednn().query_plan(typical.get(), dnnl_query_weights_md, 0));
    return layouts_.emplace(key, chosen).first->second;
  }

  static Call product(const Desc& left, const Desc& right, const Desc& bias, const Desc& result) {
    const auto attributes = created(onednn().destroy_attributes, onednn().create_attributes);
    check_onednn(onednn().set_scratchpad_mode(attributes.get(), dnnl_scratchpad_mode_user));
    // Whatever the environment says.
    check_onednn(onednn().set_fpmath_mode(attributes.get(), dnnl_fpmath_mode_strict));
    const Plan plan = created(onednn().destroy_plan, onednn().plan_matmul, engine(), left.get(), right.get(),
                              bias.get(), result.get(), attributes.get());
    Call call(plan);
    call.add(DNNL_ARG_SRC, left.get());
    call.add(DNNL_ARG_WEIGHTS, right.get());
    call.add(DNNL_ARG_DST, result.get());
    if (bias) call.add(DNNL_ARG_BIAS, bias.get());
    const const_dnnl_memory_desc_t scratch = onednn().query_plan(plan.get(), dnnl_query_scratchpad_md, 0);
    call.scratch_size = onednn().desc_size(scratch);
    if (call.scratch_size > 0) call.add(DNNL_ARG_SCRATCHPAD, scratch);
    return call;
  }

  static Call reorder(const Desc& from, const Desc& to) {
    Call call(created(onednn().destroy_plan, onednn().plan_reorder, from.get(), engine(), to.get(), engine(),
                      nullptr));
    call.add(DNNL_ARG_FROM, from.get());
    call.add(DNNL_ARG_TO, to.get());
    return call;
  }

 private:
  static constexpr std::size_t kMostCalls = 1024;

  ThreadContext() { onednn().set_openmp_threads(1); }

  std::shared_ptr<dnnl_stream> stream_ =
      created(onednn().destroy_stream, onednn().create_stream, engine(), dnnl_stream_default_flags);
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
  int capacity = 0;
  check_onednn(onednn().cache_capacity(&capacity));
  for (const int each : {0, capacity}) check_onednn(onednn().set_cache_capacity(each));
}

std::string product_library() {
  const dnnl_version_t& version = *onednn().version();
  std::string_view instructions = onednn().isa_name(onednn().effective_isa());
  if (constexpr std::string_view kPrefix = "cpu_isa_"; instructions.starts_with(kPrefix))
    instructions.remove_prefix(kPrefix.size());
  return fmt::format("oneDNN {}.{}.{} on {}", version.major, version.minor, version.patch, instructions);
}

bool multiplies_bf16() {
  // Without AVX-512, there is no need to load oneDNN to ask it.
  return (hwy::SupportedTargets() & HWY_AVX3) != 0 &&
         (onednn().effective_isa() & dnnl_cpu_isa_avx512_core_bf16) == dnnl_cpu_isa_avx512_core_bf16;
}

std::size_t packed_size(PackedShape shape) {
  return round_up(onednn().desc_size(ThreadContext::get().packed_layout(shape).get()), 64);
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
