planner_lib = static_library('planner',
  'footprint.cc', 'forecast.cc', 'machine.cc', 'measure.cc', 'step_model.cc',
  dependencies: coordinator_dep)
planner_dep = declare_dependency(link_with: planner_lib, dependencies: coordinator_dep)
