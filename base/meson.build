base_deps = [root_dep, libs['fmt']]
base_lib = static_library('base',
  'block_cache.cc', 'bytes.cc', 'error.cc', 'exact_sum.cc', 'files.cc', 'folder_lock.cc', 'hash.cc', 'json.cc',
  'log.cc', 'printable.cc', 'text.cc', 'version.cc',
  cpp_args: '-DLOCKSTEP_VERSION="@0@"'.format(meson.project_version()),
  dependencies: base_deps)
base_dep = declare_dependency(link_with: base_lib, dependencies: base_deps)
