test('coordinator',
     executable('coordinator_test', 'cluster_test.cc', 'fenced_device.cc', 'gpu_cluster_test.cc',
                'parts_test.cc', 'step_rules_test.cc',
                link_with: kernel_harness, dependencies: [coordinator_dep, test_dep],
                override_options: test_options),
     protocol: 'gtest', timeout: 300)
