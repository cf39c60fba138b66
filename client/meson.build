client_lib = static_library('client',
  'byte_sampler.cc', 'check_command.cc', 'child_process.cc', 'job_run.cc', 'narrator.cc', 'generate_command.cc',
  'inspect_command.cc', 'local_cluster.cc', 'metrics_log.cc', 'model_commands.cc',
  'predictor.cc', 'prepared_job.cc', 'progress.cc', 'reports.cc', 'resume_rules.cc', 'run_command.cc', 'run_folder.cc', 'scores.cc',
  'tensorboard.cc', 'training_log.cc', 'verify_command.cc', 'worker_command.cc', 'worker_processes.cc',
  'export_command.cc', 'export_description.cc', 'export_samples.cc', 'ranking.cc', 'validation.cc',
  'plan_command.cc', 'cache_command.cc', 'child_link.cc', 'device_choice.cc', 'device_probe.cc',
  'doctor_command.cc', 'divergence.cc', 'export_folder.cc', 'log_file.cc', 'output_file.cc', 'run_files.cc',
  'unseen_ids.cc', 'verify_files.cc',
  dependencies: planner_dep)
client_dep = declare_dependency(link_with: client_lib, dependencies: planner_dep)

public_lib = shared_library('lockstep', 'segment.cc', 'model.cc', 'model_input.cc', 'kv.cc', 'local_servers.cc',
                            link_whole: sharding_lib, dependencies: [client_dep, servers_dep, sharding_dep], soversion: 1,
                            link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
                            link_depends: 'exports.map', install: true, install_rpath: install_rpaths['libdir'])
public_dep = declare_dependency(link_with: public_lib, dependencies: [root_dep, mesh_header_dep])
install_headers('kv.h', 'model.h', 'segment.h', subdir: 'lockstep')

shared_module('segment_sum_calls', '../bench/segment_sum_calls.cc', dependencies: [public_dep, devices_dep])

executable('delayed_run', meson.project_source_root() / 'bench/delayed_run.cc', dependencies: client_dep,
           build_by_default: false)
