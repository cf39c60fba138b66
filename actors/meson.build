actors_lib = static_library('actors', 'child_process.cc', 'event_loop.cc', 'supervisor.cc', dependencies: base_dep)
actors_dep = declare_dependency(link_with: actors_lib, dependencies: [base_dep, fuzz_guide_dep])
