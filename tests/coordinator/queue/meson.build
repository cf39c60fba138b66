test('queue', executable('queue_test', 'queue_test.cc', dependencies: [coordinator_dep, test_dep],
                         override_options: test_options),
     protocol: 'gtest', timeout: 300)
