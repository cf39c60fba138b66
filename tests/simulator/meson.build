simulator_deps = [kv_dep]
simulator_lib = static_library('simulator',
  'disk.cc', 'fabric.cc', 'nemesis.cc', 'process.cc', 'scheduler.cc', 'verdict.cc',
  'jobs/audit.cc', 'jobs/cluster.cc', 'jobs/job_maker.cc', 'jobs/simulation.cc',
  'servers/audit.cc', 'servers/client.cc', 'servers/cluster.cc', 'servers/operator.cc', 'servers/scenario.cc',
  'servers/simulation.cc', 'servers/trainer.cc',
  dependencies: simulator_deps)
simulator_dep = declare_dependency(link_with: simulator_lib, dependencies: simulator_deps)

executable('simulator', 'main.cc', dependencies: simulator_dep)

test('simulator', executable('simulator_test', 'world_test.cc', 'jobs/jobs_test.cc', 'servers/servers_test.cc',
                             dependencies: [simulator_dep, planner_dep, test_dep], override_options: test_options),
     protocol: 'gtest', timeout: 600)

test('planted-bugs', find_program('python3', dirs: program_dirs),
     args: [meson.project_source_root() / 'tests/simulator/campaign.py', '--list-bugs'])
