test('api', executable('api_test', 'cluster/cluster_test.cc', 'evaluation/evaluation_test.cc', 'evaluation/retrieval_test.cc', 'output/output_test.cc',
                       link_with: kernel_harness, dependencies: [api_dep, test_dep], override_options: test_options),
     protocol: 'gtest', timeout: 300)
test('segment', executable('segment_test', 'segment_test.cc', dependencies: [public_dep, test_dep],
                           override_options: test_options),
     protocol: 'gtest', timeout: 300)
test('servers', executable('servers_test', 'kv/servers_test.cc',
                           dependencies: [public_dep, kv_dep, test_dep],
                           override_options: test_options),
     depends: lockstep, protocol: 'gtest', timeout: 300)
