worker_deps = [store_dep, transport_dep, mesh_dep]
worker_lib = static_library('worker',
  'batch_feed.cc', 'engine.cc', 'holding.cc', 'lane_work.cc', 'mover.cc', 'owner.cc', 'reducer.cc', 'trainer.cc', 'worker.cc', 'workload.cc',
  'dense_routes.cc', 'exchange.cc', 'mesh_step.cc', 'self_test.cc',
  dependencies: worker_deps)
worker_dep = declare_dependency(link_with: worker_lib, dependencies: worker_deps)
