mesh_harness = static_library('mesh_harness', 'collective_cases.cc', '../../coordinator/fenced_device.cc',
                              link_with: kernel_harness, dependencies: [mesh_dep, test_dep],
                              override_options: ['optimization=1'])

test('collectives',
     executable('collectives_test', 'collectives_test.cc', link_with: mesh_harness,
                dependencies: [mesh_dep, test_dep], override_options: test_options),
     protocol: 'gtest', timeout: 300)

test('mesh',
     executable('mesh_test', 'arrays_test.cc', 'map_test.cc', 'roofline_test.cc', link_with: mesh_harness,
                dependencies: [sharding_dep, test_dep], override_options: test_options),
     protocol: 'gtest', timeout: 300)
test('threads',
     executable('threads_test', 'plan_cache_test.cc', 'threads_test.cc', dependencies: [sharding_dep, test_dep],
                override_options: test_options),
     protocol: 'gtest', timeout: 300)
test('split_mlp', executable('split_mlp', '../../../examples/split_mlp.cc', dependencies: public_dep,
                             override_options: test_options), timeout: 300)

if with_nccl
  # The kernels bring in the real CUDA runtime too. The fake's functions come first, and so are the ones used.
  fake_nccl_dep = declare_dependency(sources: files('fake_nccl.cc', '../../devices/fake_cuda_runtime.cc'),
                                     link_args: '-Wl,--allow-multiple-definition', dependencies: mesh_dep)
  test('nccl',
       executable('nccl_test', 'cuda_nccl_test.cc', link_with: mesh_harness, dependencies: [fake_nccl_dep, transport_dep, test_dep],
                  override_options: test_options),
       protocol: 'gtest', timeout: 300)
endif
