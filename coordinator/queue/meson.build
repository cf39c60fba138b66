queue_deps = [coordinator_dep]
queue_lib = static_library('queue',
  'active_job.cc', 'coordinator_daemon.cc', 'daemon_log.cc', 'intake.cc', 'ledger.cc', 'queue_store.cc',
  'records.cc', 'requests.cc', 'scheduler.cc', 'worker_pool.cc',
  dependencies: queue_deps, override_options: ['optimization=1'])
queue_dep = declare_dependency(link_with: queue_lib, dependencies: queue_deps)
