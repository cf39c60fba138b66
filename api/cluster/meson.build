cluster_deps = [api_dep, queue_dep]
cluster_lib = static_library('cluster',
  'addresses.cc', 'cluster_client.cc', 'command_sender.cc', 'drive_job.cc', 'roots.cc', 'submitted_job.cc',
  'worker_daemon.cc',
  dependencies: cluster_deps, override_options: ['optimization=1'])
cluster_dep = declare_dependency(link_with: cluster_lib, dependencies: cluster_deps)
