subdir('kernels')

test('ops',
     executable('ops_test', 'dropout_test.cc', 'graph_test.cc', 'program_test.cc', dependencies: [ops_dep, test_dep],
                override_options: test_options),
     protocol: 'gtest', timeout: 300)

subdir('mesh')
