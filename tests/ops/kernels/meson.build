# These touch every float of every run, so they alone are optimised.
kernel_harness = static_library('kernel_harness', 'cuda_on_host.cc', 'trial.cc', dependencies: ops_dep)
kernel_suite = static_library('kernel_suite', 'suite.cc', link_with: kernel_harness, dependencies: [ops_dep, test_dep],
                              override_options: test_options)

kernel_tests = files('back_ends.cc', 'layer_test.cc', 'owner_test.cc', 'reference_test.cc', 'sequence_test.cc')
kernel_tests += files('segment_test.cc', 'savings_test.cc', 'replay_test.cc', 'ids_test.cc', 'functions_test.cc')
if with_cuda
  kernel_tests += files('cuda_products_test.cc')
endif

kernels_test = executable('kernels_test', kernel_tests, link_with: kernel_suite, dependencies: [ops_dep, test_dep],
                          override_options: test_options)
test('kernels', kernels_test, protocol: 'gtest', timeout: 300)
