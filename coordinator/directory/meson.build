directory_deps = [coordinator_dep, shard_server_dep]
directory_lib = static_library('directory',
  'barriers.cc', 'changes.cc', 'clients.cc', 'directory.cc', 'roster_store.cc', 'server_group.cc',
  dependencies: directory_deps, override_options: ['optimization=1'])
directory_dep = declare_dependency(link_with: directory_lib, dependencies: directory_deps)
