nanobind_dir = fs.parent(python_folders[0])
nanobind_dep = declare_dependency(compile_args: [
  '-isystem' + nanobind_dir / 'include', '-isystem' + nanobind_dir / 'ext/robin_map/include',
  '-isystem' + (for_wheel ? get_option('python_headers') : python_folders[1]), '-DNB_DOMAIN=lockstep', '-fno-strict-aliasing'])
nanobind_lib = static_library('nanobind', python_folders[0] / 'nb_combined.cpp', dependencies: nanobind_dep,
                              gnu_symbol_visibility: 'hidden',
                              override_options: ['unity=off', 'optimization=1', 'warning_level=0', 'werror=false'])

extension = shared_module('native', 'native.cc', link_with: nanobind_lib, dependencies: [public_dep, nanobind_dep],
                          gnu_symbol_visibility: 'hidden', override_options: ['optimization=1'],
                          build_rpath: '$ORIGIN/_install/lib')
python_package += custom_target('python-binaries', input: [extension, lockstep, public_lib, parquet_module],
                                output: ['_native.so', '_install'], build_by_default: true,
                                command: [package_python, files('../../deploy/package/private_copies.py'),
                                          prefix, '@OUTDIR@', '@INPUT@'],
                                depend_files: '../../deploy/package/bundle.py')
foreach name : ['__init__.py', '__main__.py', '_arrays.py', '_gradients.py', '_jobs.py', '_kv.py', '_model.py',
                '_native.pyi', 'py.typed', 'torch.py']
  python_package += fs.copyfile(name)
endforeach
alias_target('python-package', python_package)
