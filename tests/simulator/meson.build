simulator_deps = [kv_dep]
simulator_lib = static_library('simulator',
  'disk.cc', 'fabric.cc', 'nemesis.cc', 'process.cc', 'scheduler.cc', 'verdict.cc',
  'jobs/audit.cc', 'jobs/cluster.cc', 'jobs/job_maker.cc', 'jobs/simulation.cc',
  'servers/audit.cc', 'servers/client.cc', 'servers/cluster.cc', 'servers/operator.cc', 'servers/scenario.cc',
  'servers/simulation.cc', 'servers/trainer.cc',
  dependencies: simulator_deps)
simulator_dep = declare_dependency(link_with: simulator_lib, dependencies: simulator_deps)

queue_simulator_deps = [simulator_dep, api_dep]
queue_simulator_dep = declare_dependency(dependencies: queue_simulator_deps, link_with: static_library('queue_simulator',
  'queue/audit.cc', 'queue/children.cc', 'queue/cluster.cc', 'queue/simulation.cc', 'queue/user.cc',
  dependencies: queue_simulator_deps, override_options: ['optimization=1']))

executable('simulator', 'main.cc', dependencies: queue_simulator_dep)

test('simulator', executable('simulator_test', 'world_test.cc', 'jobs/jobs_test.cc', 'servers/servers_test.cc',
                             dependencies: [simulator_dep, coordinator_dep, planner_dep, test_dep], override_options: test_options),
     protocol: 'gtest', timeout: 600)

test('simulated-queue', executable('queue_test', 'queue/queue_test.cc', dependencies: [queue_simulator_dep, test_dep],
                                   override_options: test_options),
     protocol: 'gtest', timeout: 600)

test('planted-bugs', find_program('python3', dirs: program_dirs),
     args: [meson.project_source_root() / 'tests/simulator/campaign.py', '--list-bugs'])
