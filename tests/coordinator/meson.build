in_process = static_library('in_process', 'in_process.cc', dependencies: coordinator_dep, override_options: test_options)

test('coordinator',
     executable('coordinator_test', 'cluster_test.cc', 'fenced_device.cc', 'gpu_cluster_test.cc', 'gpu_traffic_test.cc',
                'double_check_test.cc', 'parts_test.cc', 'step_rules_test.cc',
                link_with: [kernel_harness, in_process], dependencies: [coordinator_dep, test_dep],
                override_options: test_options),
     protocol: 'gtest', timeout: 600)
