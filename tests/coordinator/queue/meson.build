test('queue', executable('queue_test', 'cluster_test.cc', 'parts_test.cc',
                           dependencies: [process_dep, commands_dep, test_dep], override_options: test_options),
     depends: lockstep, protocol: 'gtest', timeout: 600)
