worker_deps = [job_dep, replication_dep, mesh_dep]
worker_lib = static_library('worker',
  'activity_monitor.cc', 'engine.cc',
  'scoring/batch_feed.cc', 'scoring/item_ranking.cc', 'scoring/row_set.cc', 'scoring/scorer.cc',
  'trainer/evaluator.cc', 'trainer/checker.cc', 'trainer/dense_routes.cc', 'trainer/exchange.cc',
  'trainer/lane_work.cc', 'trainer/mesh_step.cc', 'trainer/owner.cc', 'trainer/reducer.cc', 'trainer/self_test.cc',
  'trainer/shard_state.cc', 'trainer/subtree_sender.cc', 'trainer/trainer.cc', 'trainer/weight_stream.cc',
  'trainer/worker.cc', 'trainer/workload.cc',
  'shard_server/saves.cc', 'shard_server/server.cc', 'shard_server/spec.cc', 'shard_server/stored_files.cc',
  'shard_server/tensor_server.cc', 'shard_server/tensor_shard.cc',
  dependencies: worker_deps)
worker_dep = declare_dependency(link_with: worker_lib, dependencies: worker_deps)
