simulator_lib = static_library('simulator',
  'audit.cc', 'cluster.cc', 'disk.cc', 'fabric.cc', 'jobs.cc', 'nemesis.cc', 'process.cc', 'scheduler.cc',
  'simulation.cc',
  dependencies: coordinator_dep)
simulator_dep = declare_dependency(link_with: simulator_lib, dependencies: coordinator_dep)

executable('simulator', 'main.cc', dependencies: simulator_dep)

test('simulator', executable('simulator_test', 'simulator_test.cc', dependencies: [simulator_dep, planner_dep, test_dep],
                             override_options: test_options),
     protocol: 'gtest', timeout: 600)

test('planted-bugs', find_program('python3', dirs: program_dirs),
     args: [meson.project_source_root() / 'tests/simulator/campaign.py', '--list-bugs'])
