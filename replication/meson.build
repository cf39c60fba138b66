replication_deps = [store_dep, transport_dep]
replication_lib = static_library('replication',
  'failure_detector.cc', 'generation_machine.cc', 'membership.cc', 'mover.cc', 'rebalance.cc', 'recovery.cc',
  'replica.cc', 'uplink.cc',
  dependencies: replication_deps, override_options: ['optimization=1'])
replication_dep = declare_dependency(link_with: replication_lib, dependencies: replication_deps)
