test('parity', executable('parity_test', 'hub_test.cc', 'parity_test.cc', dependencies: [process_dep, job_dep, test_dep],
                          override_options: test_options),
     depends: lockstep, protocol: 'gtest', timeout: 300)
