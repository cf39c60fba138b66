store_lib = static_library('store',
  'dense_blocks.cc', 'gradient.cc', 'shard.cc', 'snapshot.cc', 'tables/id_groups.cc', 'tables/placement.cc',
  'tables/recency.cc', 'tables/row_index.cc', 'tables/table.cc', 'tables/waiting_list.cc',
  'optimizers/optimizer.cc', 'checkpoint/checkpoint.cc', '../job/early_stop.cc', 'checkpoint/safetensors.cc',
  'checkpoint/shard_check.cc', 'checkpoint/shard_file.cc', '../job/init/initial_source.cc',
  '../job/init/initial_weights.cc', 'model_file/model_file.cc', 'model_file/stored_table.cc',
  'model_file/weight_files.cc',
  dependencies: job_dep)
store_dep = declare_dependency(link_with: store_lib, dependencies: job_dep)
