#include "ops/kernels/cpu/onednn.h"

#include <hwy/targets.h>

#include <filesystem>
#include <new>

#include "base/shared_library.h"

namespace lockstep::cpu {
namespace {

// Under a sanitizer, dlopen does not know this binary's search path. oneDNN lies beside Highway.
std::string folder_of_libraries() {
  Dl_info highway{};
  dladdr(reinterpret_cast<const void*>(&hwy::SupportedTargets), &highway);
  return std::filesystem::path(highway.dli_fname).parent_path();
}

OneDnn load_onednn() {
  static_assert(DNNL_VERSION_MAJOR == 3);
  const SharedLibrary library("oneDNN", "libdnnl.so.3", folder_of_libraries());
  OneDnn found{};
  library.find(found.version, "dnnl_version");
  library.find(found.effective_isa, "dnnl_get_effective_cpu_isa");
  library.find(found.isa_name, "dnnl_cpu_isa2str");
  library.find(found.status_name, "dnnl_status2str");
  library.find(found.cache_capacity, "dnnl_get_primitive_cache_capacity");
  library.find(found.set_cache_capacity, "dnnl_set_primitive_cache_capacity");
  library.find(found.create_engine, "dnnl_engine_create");
  library.find(found.create_stream, "dnnl_stream_create");
  library.find(found.destroy_stream, "dnnl_stream_destroy");
  library.find(found.describe_strided, "dnnl_memory_desc_create_with_strides");
  library.find(found.describe_tagged, "dnnl_memory_desc_create_with_tag");
  library.find(found.clone_desc, "dnnl_memory_desc_clone");
  library.find(found.desc_size, "dnnl_memory_desc_get_size");
  library.find(found.destroy_desc, "dnnl_memory_desc_destroy");
  library.find(found.create_memory, "dnnl_memory_create");
  library.find(found.point_memory, "dnnl_memory_set_data_handle");
  library.find(found.destroy_memory, "dnnl_memory_destroy");
  library.find(found.create_attributes, "dnnl_primitive_attr_create");
  library.find(found.set_scratchpad_mode, "dnnl_primitive_attr_set_scratchpad_mode");
  library.find(found.set_fpmath_mode, "dnnl_primitive_attr_set_fpmath_mode");
  library.find(found.destroy_attributes, "dnnl_primitive_attr_destroy");
  library.find(found.plan_matmul, "dnnl_matmul_primitive_desc_create");
  library.find(found.plan_reorder, "dnnl_reorder_primitive_desc_create");
  library.find(found.query_plan, "dnnl_primitive_desc_query_md");
  library.find(found.destroy_plan, "dnnl_primitive_desc_destroy");
  library.find(found.create_primitive, "dnnl_primitive_create");
  library.find(found.execute, "dnnl_primitive_execute");
  library.find(found.destroy_primitive, "dnnl_primitive_destroy");
  library.find(found.set_openmp_threads, "omp_set_num_threads");
  return found;
}

}  // namespace

const OneDnn& OneDnn::get() {
  static const OneDnn functions = load_onednn();
  return functions;
}

void check_onednn(dnnl_status_t status) {
  if (status == dnnl_out_of_memory) throw std::bad_alloc();
  if (status != dnnl_success)
    throw failure(fmt::format("oneDNN failed: {}", OneDnn::get().status_name(status)));
}

}  // namespace lockstep::cpu
