test('client', executable('client_test', 'child_process_test.cc', 'client_test.cc',
                          dependencies: [client_dep, test_dep], override_options: test_options),
     protocol: 'gtest', timeout: 300)
test('segment', executable('segment_test', 'segment_test.cc', dependencies: [public_dep, test_dep],
                           override_options: test_options),
     protocol: 'gtest', timeout: 300)
