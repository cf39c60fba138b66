test('data',
     executable('data_test', 'inference_test.cc', 'reading_test.cc', 'samples_test.cc', 'text_test.cc',
                'table_test.cc', 'values_test.cc', 'folders_test.cc', 'statistics_test.cc',
                cpp_args: '-DPARQUET_FILES="@0@"'.format(meson.current_source_dir() / 'parquet'),
                dependencies: [data_dep, test_dep], override_options: test_options),
     depends: parquet_module, protocol: 'gtest', timeout: 300)
