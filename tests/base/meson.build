test('base', executable('base_test', 'base_test.cc', 'numeric/numeric_test.cc', 'storage/files_test.cc',
                        dependencies: [base_dep, test_dep],
     override_options: test_options), protocol: 'gtest', timeout: 300)
