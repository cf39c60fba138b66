native_source = custom_target(input: '_native.pyx', output: '_native.cc', depend_files: '_headers.pxi',
                              command: [cython, '--cplus', '--module-name=lockstep._native', '@INPUT@', '-o', '@OUTPUT@'])
# The stable ABI of Python 3.11.
extension = shared_module('native', native_source, dependencies: public_dep,
                          cpp_args: ['-DPy_LIMITED_API=0x030B0000', '-isystem' + package_python.get_path('include')],
                          gnu_symbol_visibility: 'hidden', build_rpath: '$ORIGIN/_install/lib',
                          override_options: ['unity=off', 'optimization=1', 'warning_level=0'])

package_dir = package_python.get_install_dir() / 'lockstep'
python_package += custom_target('python-binaries', input: [extension, lockstep, public_lib, parquet_module],
                                output: ['_native.abi3.so', '_install'], build_by_default: true,
                                command: [find_program('python3', dirs: program_dirs),
                                          files('../../deploy/package/private_copies.py'), prefix, '@OUTDIR@', '@INPUT@'],
                                depend_files: '../../deploy/package/bundle.py',
                                install: get_option('python_package'), install_dir: package_dir,
                                install_tag: ['python-runtime', 'python-runtime'])

package_sources = ['__init__.py', '__main__.py', '_arrays.py', '_jobs.py', '_kv.py', '_model.py', '_native.pyi',
                   'py.typed']
foreach name : package_sources
  python_package += fs.copyfile(name)
endforeach
subdir('torch')
if get_option('python_package')
  package_python.install_sources(package_sources, subdir: 'lockstep', preserve_path: true)
endif
alias_target('python-package', python_package)
