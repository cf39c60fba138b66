coordinator_deps = [worker_dep, libs['sqlite3']]
coordinator_lib = static_library('coordinator',
  'blame.cc', 'coordinator.cc', 'database.cc', 'job_driver.cc', 'job_order.cc', 'journal.cc', 'lane_balancer.cc',
  'placing.cc', 'recovery.cc', 'regrouping.cc', 'round.cc', 'step_rules.cc',
  dependencies: coordinator_deps)
coordinator_dep = declare_dependency(link_with: coordinator_lib, dependencies: coordinator_deps)
