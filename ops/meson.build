subdir('kernels/reference')
subdir('kernels/cpu')
subdir('kernels/cuda')

ops_deps = [devices_dep, cuda_deps]
# Highway includes each of these once for every instruction set, so they cannot be compiled together.
simd_lib = static_library('simd', simd_sources, dependencies: ops_deps, override_options: ['unity=off'])
kernels_lib = static_library('kernels', reference_sources, cpu_sources, cuda_sources,
  link_whole: simd_lib, dependencies: ops_deps)
kernels_dep = declare_dependency(link_with: kernels_lib, dependencies: ops_deps)

ops_lib = static_library('ops',
  'graph/declaration.cc', 'graph/graph.cc', 'graph/plan.cc', 'graph/program.cc',
  'layers/batch_ops.cc', 'layers/dense_ops.cc', 'layers/dropout.cc', 'layers/mixing_ops.cc',
  'layers/sequence_ops.cc', 'graph/plan_cache.cc', 'graph/cached_program.cc',
  dependencies: kernels_dep)
ops_dep = declare_dependency(link_with: ops_lib, dependencies: kernels_dep)

executable('product_rate', meson.project_source_root() / 'bench/product_rate.cc', dependencies: ops_dep,
           build_by_default: false)
shared_module('segment_sum_resident', meson.project_source_root() / 'bench/segment_sum_resident.cc',
              dependencies: ops_dep, build_by_default: false)

subdir('mesh')
