job_deps = [data_dep, ops_dep, store_dep, fuzz_guide_dep]
job_lib = static_library('job',
  'architecture.cc', 'batch_ids.cc', 'causality.cc', 'defaults.cc', 'early_stop.cc', 'unused_keys.cc', 'lane_batch.cc',
  'model_spec.cc', 'optimizer_groups.cc', 'stored_model.cc', 'streaming.cc',
  'hub/hub_config.cc', 'hub/hub_export.cc', 'hub/hub_model.cc', 'hub/hub_names.cc',
  'kinds/design_model.cc', 'kinds/designer.cc', 'kinds/rankers.cc', 'kinds/retrievers.cc', 'kinds/transformers.cc',
  'keys/document.cc', 'keys/key_reader.cc', 'keys/read_job.cc', 'keys/write_job.cc',
  'init/column_changes.cc', 'init/initial_source.cc', 'init/initial_weights.cc', 'init/program.cc',
  dependencies: job_deps, override_options: ['optimization=1'])
metrics_lib = static_library('metrics', 'evaluation/ranking.cc', 'evaluation/scores.cc', dependencies: job_deps)
job_dep = declare_dependency(link_with: [job_lib, metrics_lib], dependencies: job_deps)

subdir('plan')
