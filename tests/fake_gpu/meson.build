if not with_cuda
  subdir_done()
endif

# The real program and all of its CUDA back end, over stand-ins for the runtime and cuBLASLt. The program finds
# this library already loaded when it asks for NVIDIA's, and the library calls back into the program's runtime.
fake_cublas = shared_library('cublasLt', 'cuda_blas.cc', dependencies: [root_dep, cuda_headers_dep],
                             soversion: cxx.get_define('CUBLAS_VER_MAJOR', prefix: '#include <cublasLt.h>',
                                                       dependencies: cuda_headers_dep),
                             override_options: ['b_lundef=false'])
fake_cuda = static_library('fake_cuda', 'cuda_launches.cc', 'cuda_machine.cc', '../devices/fake_cuda_runtime.cc',
                           dependencies: [ops_dep, cuda_headers_dep], override_options: test_options)
on_fake_gpu = executable('lockstep', link_whole: [fake_cuda, cli_lib], link_with: [fake_cublas, kernel_harness],
                         dependencies: [commands_dep, cuda_headers_dep], override_options: test_options)
test('gpu_segments',
     executable('segment_test', 'segment_test.cc', '../../api/segment.cc', link_whole: fake_cuda,
                link_with: [fake_cublas, kernel_harness], dependencies: [api_dep, cuda_headers_dep, test_dep],
                override_options: test_options + ['unity=off']),
     protocol: 'gtest', timeout: 120)

python = find_program('python3', dirs: program_dirs)
test('fake_gpu', python, args: [files('commands_test.py'), on_fake_gpu], timeout: 600)
test('gpu_counts', python, args: [files('counts_test.py'), on_fake_gpu], timeout: 600)
test('gpu_check', python, args: [files('check_test.py'), on_fake_gpu], depends: kernels_test, timeout: 600)
