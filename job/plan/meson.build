planner_deps = [job_dep, mesh_dep, transport_dep]
planner_lib = static_library('planner',
  'footprint.cc', 'forecast.cc', 'machine.cc', 'measure.cc', 'step_model.cc',
  dependencies: planner_deps)
planner_dep = declare_dependency(link_with: planner_lib, dependencies: planner_deps)
