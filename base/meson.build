base_deps = [root_dep, libs['fmt'], dependency('dl')]
base_lib = static_library('base',
  'arrow_module.cc', 'block_cache.cc', 'bytes.cc', 'error.cc', 'hash.cc', 'json.cc', 'log.cc', 'printable.cc',
  'text.cc', 'version.cc', 'numeric/elementary.cc', 'numeric/exact_sum.cc',
  'storage/bucket_mirror.cc', 'storage/buckets.cc', 'storage/cache_folder.cc', 'storage/files.cc',
  'storage/folder_lock.cc', 'storage/lease.cc', 'storage/paths.cc',
  cpp_args: '-DLOCKSTEP_VERSION="@0@"'.format(meson.project_version()),
  dependencies: base_deps)
base_dep = declare_dependency(link_with: base_lib, dependencies: base_deps)
