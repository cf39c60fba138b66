shard_server_deps = [worker_dep]
shard_server_lib = static_library('shard_server',
  'filler.cc', 'protocol.cc', 'saves.cc', 'server.cc', 'spec.cc', 'tensor_server.cc',
  dependencies: shard_server_deps)
shard_server_dep = declare_dependency(link_with: shard_server_lib, dependencies: shard_server_deps)
