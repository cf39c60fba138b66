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
  'graph/graph.cc', 'graph/rewrite.cc', 'graph/shape.cc',
  'primitives/elementwise.cc', 'primitives/product.cc', 'primitives/ragged.cc',
  'primitives/rearrange.cc', 'primitives/reduce.cc',
  'primitives/softmax.cc', 'primitives/sources.cc', 'primitives/strided_copy.cc', 'primitives/take.cc',
  'primitives/views.cc',
  'fused/attention.cc', 'fused/batch_norm.cc', 'fused/cached_attention.cc', 'fused/catalogue.cc',
  'fused/cross_entropy.cc', 'fused/gate.cc', 'fused/rotary.cc',
  'fused/dropout.cc', 'fused/feed.cc', 'fused/layer_norm.cc', 'fused/linear.cc',
  'fused/lookup.cc', 'fused/loss.cc', 'fused/pool.cc', 'fused/scale_vectors.cc', 'fused/tokens.cc',
  'compiler/aliases.cc', 'compiler/bf16_storage.cc', 'compiler/cost.cc', 'compiler/decompose.cc',
  'compiler/executor.cc', 'compiler/fusion.cc', 'compiler/gradients.cc', 'compiler/pack_weights.cc',
  'compiler/plan.cc', 'compiler/plan_cache.cc', 'compiler/recompute.cc', 'compiler/stream_weights.cc',
  'model/cached_program.cc', 'model/compile.cc', 'model/legs.cc', 'model/model_graph.cc', 'model/pass.cc',
  'model/program.cc',
  'layers/build_model.cc', 'layers/declaration.cc', 'layers/dense_layers.cc', 'layers/elementwise_layers.cc',
  'layers/input_layers.cc', 'layers/reduction_layers.cc', 'layers/result_layers.cc',
  'layers/sequence_layers.cc', 'layers/shape_layers.cc',
  dependencies: kernels_dep)
ops_dep = declare_dependency(link_with: ops_lib, dependencies: kernels_dep)

executable('product_rate', meson.project_source_root() / 'bench/product_rate.cc', dependencies: ops_dep,
           build_by_default: false)
shared_module('segment_sum_resident', meson.project_source_root() / 'bench/segment_sum_resident.cc',
              dependencies: ops_dep, build_by_default: false)

subdir('mesh')
