store_lib = static_library('store',
  'tables/id_groups.cc', 'tables/placement.cc', 'tables/lru_order.cc', 'tables/row_index.cc', 'tables/table.cc',
  'tables/admission_counter.cc', 'tables/device_id_map.cc', 'tables/device_index.cc', 'tables/host_index.cc',
  'tables/row_chunks.cc',
  'optimizers/kinds.cc', 'optimizers/optimizer.cc',
  'dense_blocks.cc', 'gradient.cc', 'shard.cc', 'snapshot.cc',
  'checkpoint/checkpoint.cc', 'checkpoint/manifest.cc', 'checkpoint/publish.cc',
  'checkpoint/safetensors.cc', 'checkpoint/shard_check.cc', 'checkpoint/shard_file.cc',
  'model_file/delta_file.cc', 'model_file/model_file.cc', 'model_file/model_tensors.cc', 'model_file/row_type.cc',
  'model_file/stored_table.cc', 'model_file/weight_files.cc',
  dependencies: [kernels_dep, fuzz_guide_dep])
store_dep = declare_dependency(link_with: store_lib, dependencies: kernels_dep)
