test('store',
     executable('store_test',
                'checkpoint/checkpoint_test.cc', 'checkpoint/publish_test.cc', 'model_file/model_file_test.cc', 'model_file/stored_table_test.cc',
                'optimizers/optimizer_test.cc', 'shard_test.cc', 'tables/bounds_test.cc', 'tables/row_index_test.cc',
                'tables/table_test.cc',
                link_with: kernel_harness, dependencies: [store_dep, test_dep],
                override_options: test_options),
     protocol: 'gtest', timeout: 300)
