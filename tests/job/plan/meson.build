test('planner',
     executable('planner_test', 'footprint_test.cc', dependencies: [planner_dep, test_dep],
                override_options: test_options),
     protocol: 'gtest')
