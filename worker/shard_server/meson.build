shard_server_deps = [worker_dep]
shard_server_lib = static_library('shard_server',
  'saves.cc', 'server.cc', 'spec.cc', 'stored_files.cc', 'tensor_server.cc', 'tensor_shard.cc',
  dependencies: shard_server_deps)
shard_server_dep = declare_dependency(link_with: shard_server_lib, dependencies: shard_server_deps)
