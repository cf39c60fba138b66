# These need no CUDA, so that every build tests the GPU's kernels on the host.
cuda_sources = [files('linear.cc', 'product.cc', 'queue_kernels.cc', 'recorder.cc')]
cuda_deps = []

if not with_cuda
  cuda_sources += files('no_cuda.cc')
  subdir_done()
endif

# A custom target, because Meson's CUDA language would make nvcc the linker of every program.
# The flags of the second line keep each operation correctly rounded, as on the host.
nvcc_args = [
  '-std=c++20', '-O2', '-ccbin', cxx.cmd_array()[-1], '-Xcompiler=-fPIC,-Wall,-Wextra',
  '--fmad=false', '--ftz=false', '--prec-div=true', '--prec-sqrt=true',
  '-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]',
  '-diag-suppress=554',  # A const view's conversion to itself is never called.
]
if get_option('werror')
  nvcc_args += ['-Werror=all-warnings', '-Xcompiler=-Werror']
endif

ccache = cxx.cmd_array()[0].endswith('ccache') ? [cxx.cmd_array()[0]] : []
cuda_sources += files('cublas.cc', 'cuda_kernels.cc')
# Our own kernels must not spill. CUB's are tuned by its authors.
foreach name, more_args : {'launch': ['-Xptxas=--warn-on-spills,--warn-on-local-memory-usage'], 'key_sort': []}
  cuda_sources += custom_target('cuda_' + name, input: name + '.cu', output: name + '.o', depfile: name + '.d',
                                command: [ccache, nvcc, nvcc_args, more_args, '-I', meson.project_source_root(),
                                          '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'])
endforeach
cuda_deps = [cuda_runtime_dep]
