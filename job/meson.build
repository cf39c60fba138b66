job_deps = [data_dep, ops_dep, store_dep, fuzz_guide_dep]
job_lib = static_library('job',
  'causality.cc', 'defaults.cc', 'document.cc', 'idle_keys.cc',
  'key_reader.cc', 'model_kinds.cc', 'model_spec.cc', 'read_job.cc', 'write_job.cc',
  'early_stop.cc', 'stored_model.cc', 'init/initial_source.cc', 'init/initial_weights.cc',
  dependencies: job_deps, override_options: ['optimization=1'])
job_dep = declare_dependency(link_with: job_lib, dependencies: job_deps)
