queue_deps = [coordinator_dep]
queue_lib = static_library('queue',
  'active_job.cc', 'admission.cc', 'commands.cc', 'coordinator_daemon.cc', 'daemon_host.cc', 'daemon_log.cc',
  'queue_store.cc', 'records.cc', 'scheduler.cc', 'state_folder.cc', 'worker_pool.cc',
  dependencies: queue_deps, override_options: ['optimization=1'])
queue_dep = declare_dependency(link_with: queue_lib, dependencies: queue_deps)
