test('api', executable('api_test', 'child_process_test.cc', 'client_test.cc',
                          dependencies: [api_dep, test_dep], override_options: test_options),
     protocol: 'gtest', timeout: 300)
test('segment', executable('segment_test', 'segment_test.cc', dependencies: [public_dep, test_dep],
                           override_options: test_options),
     protocol: 'gtest', timeout: 300)
test('servers', executable('servers_test', 'servers_test.cc', dependencies: [public_dep, kv_dep, test_dep],
                           override_options: test_options),
     depends: lockstep, protocol: 'gtest', timeout: 300)
