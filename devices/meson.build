with_cuda = false
nvcc = find_program('nvcc', version: '>=12.0', required: get_option('cuda'))  # The first with C++20.
if nvcc.found()
  cuda_root = fs.parent(fs.parent(run_command('realpath', nvcc.full_path(), check: true).stdout().strip()))
  cuda_target = cuda_root / 'targets' / (host_machine.cpu_family() + '-linux')
  cuda_root = fs.is_dir(cuda_target) ? cuda_target : cuda_root
  cuda_library_dir = cuda_root / (fs.is_dir(cuda_root / 'lib64') ? 'lib64' : 'lib')
  cuda_headers_dep = declare_dependency(compile_args: [
    cuda_root == '/usr' ? [] : '-isystem' + cuda_root / 'include',
    '-DLOCKSTEP_CUDA_LIBRARY_DIR="@0@"'.format(cuda_library_dir),
  ])
  # The static runtime looks for the driver only when it is first used, so the program runs without one.
  cudart = cxx.find_library('cudart_static', dirs: cuda_library_dir, required: get_option('cuda'))
  with_cuda = cudart.found() and cxx.has_header('cublasLt.h', dependencies: cuda_headers_dep,
                                                required: get_option('cuda'))
endif

cuda_runtime_dep = declare_dependency()
if with_cuda
  cuda_runtime_dep = declare_dependency(
    dependencies: [cuda_headers_dep, cudart, cxx.find_library('rt'), dependency('dl')])
endif

devices_deps = [base_dep, libs['hwy'], libs['tbb']]
devices_lib = static_library('devices',
  'cpu_device.cc', with_cuda ? ['cuda_device.cc', 'cuda_guest.cc'] : 'no_cuda.cc', 'thread_pool.cc', 'cgroup.cc',
  dependencies: [devices_deps, cuda_runtime_dep])
devices_dep = declare_dependency(link_with: devices_lib, dependencies: devices_deps)
