with_nccl = with_cuda and cxx.has_header('nccl.h', dependencies: cuda_headers_dep)

mesh_lib = static_library('mesh',
  'carrier.cc', 'device_group.cc', 'link_cost.cc', 'schedule.cc', with_nccl ? 'cuda/nccl_carrier.cc' : 'cuda/no_nccl.cc',
  dependencies: ops_dep)
mesh_dep = declare_dependency(link_with: mesh_lib, dependencies: ops_dep)

# What <lockstep/mesh.h> declares. Only liblockstep and the tests hold it.
sharding_lib = static_library('sharding',
  'collectives.cc', 'layout.cc', 'mapped_plan.cc', 'roofline.cc', 'shard_map.cc', 'shards.cc', 'trace.cc', 'values.cc',
  dependencies: mesh_dep)
sharding_dep = declare_dependency(link_with: sharding_lib, dependencies: mesh_dep)

executable('mesh_calls', '../../bench/mesh_calls.cc', dependencies: sharding_dep, build_by_default: false)
