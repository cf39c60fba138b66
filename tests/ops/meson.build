subdir('kernels')

test('ops',
     executable('ops_test', 'compiler/plan_test.cc', 'layers/dropout_test.cc', 'layers/mistakes_test.cc', 'layers/values_test.cc',
                'model/language_test.cc', 'model/program_test.cc', 'model/random_graphs_test.cc', link_with: kernel_harness,
                dependencies: [ops_dep, test_dep], override_options: test_options),
     protocol: 'gtest', timeout: 300)

subdir('mesh')
