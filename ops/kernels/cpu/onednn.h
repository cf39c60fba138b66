#pragma once

#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>

namespace lockstep::cpu {

// The functions of oneDNN that products use. It is loaded at the first call, since linking it would double
// the time that every command takes to start.
struct OneDnn {
  static const OneDnn& get();

  decltype(&dnnl_version) version;
  decltype(&dnnl_get_effective_cpu_isa) effective_isa;
  decltype(&dnnl_cpu_isa2str) isa_name;
  decltype(&dnnl_status2str) status_name;
  decltype(&dnnl_get_primitive_cache_capacity) cache_capacity;
  decltype(&dnnl_set_primitive_cache_capacity) set_cache_capacity;
  decltype(&dnnl_engine_create) create_engine;
  decltype(&dnnl_stream_create) create_stream;
  decltype(&dnnl_stream_destroy) destroy_stream;

  decltype(&dnnl_memory_desc_create_with_strides) describe_strided;
  decltype(&dnnl_memory_desc_create_with_tag) describe_tagged;
  decltype(&dnnl_memory_desc_clone) clone_desc;
  decltype(&dnnl_memory_desc_get_size) desc_size;
  decltype(&dnnl_memory_desc_destroy) destroy_desc;
  decltype(&dnnl_memory_create) create_memory;
  decltype(&dnnl_memory_set_data_handle) point_memory;
  decltype(&dnnl_memory_destroy) destroy_memory;

  decltype(&dnnl_primitive_attr_create) create_attributes;
  decltype(&dnnl_primitive_attr_set_scratchpad_mode) set_scratchpad_mode;
  decltype(&dnnl_primitive_attr_set_fpmath_mode) set_fpmath_mode;
  decltype(&dnnl_primitive_attr_destroy) destroy_attributes;
  decltype(&dnnl_matmul_primitive_desc_create) plan_matmul;
  decltype(&dnnl_reorder_primitive_desc_create) plan_reorder;
  decltype(&dnnl_primitive_desc_query_md) query_plan;
  decltype(&dnnl_primitive_desc_destroy) destroy_plan;
  decltype(&dnnl_primitive_create) create_primitive;
  decltype(&dnnl_primitive_execute) execute;
  decltype(&dnnl_primitive_destroy) destroy_primitive;

  void (*set_openmp_threads)(int threads);
};

// Throws unless the status is success.
void check_onednn(dnnl_status_t status);

}  // namespace lockstep::cpu
