test('replication', executable('replication_test', 'failure_detector_test.cc', 'rebalance_test.cc',
                               'recovery_test.cc',
                               dependencies: [replication_dep, test_dep], override_options: test_options),
     protocol: 'gtest')
