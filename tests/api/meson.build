test('api', executable('api_test', 'client_test.cc', 'cluster_test.cc',
                          dependencies: [cluster_dep, test_dep], override_options: test_options),
     protocol: 'gtest', timeout: 300)
test('segment', executable('segment_test', 'segment_test.cc', dependencies: [public_dep, test_dep],
                           override_options: test_options),
     protocol: 'gtest', timeout: 300)
test('servers', executable('servers_test', 'servers_test.cc', dependencies: [public_dep, kv_dep, test_dep],
                           override_options: test_options),
     depends: lockstep, protocol: 'gtest', timeout: 300)
