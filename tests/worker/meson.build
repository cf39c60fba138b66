test('worker',
     executable('worker_test', 'reducer_test.cc', 'self_test_test.cc', link_with: kernel_harness,
                dependencies: [worker_dep, test_dep], override_options: test_options),
     protocol: 'gtest', timeout: 300)
