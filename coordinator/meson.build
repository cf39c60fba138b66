coordinator_deps = [worker_dep, libs['sqlite3']]
coordinator_lib = static_library('coordinator',
  'database.cc', 'job/blame.cc', 'job/checkpointer.cc', 'job/commit_history.cc', 'job/coordinator.cc',
  'job/job_driver.cc', 'job/job_order.cc', 'job/journal.cc', 'job/lane_balancer.cc', 'job/staffing.cc',
  'job/step_loop.cc', 'job/step_rules.cc',
  dependencies: coordinator_deps, override_options: ['optimization=1'])
coordinator_dep = declare_dependency(link_with: coordinator_lib, dependencies: coordinator_deps)

subdir('directory')
subdir('queue')
subdir('web')
