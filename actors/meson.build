actors_lib = static_library('actors', 'child_link.cc', 'child_process.cc', 'event_loop.cc', dependencies: base_dep)
actors_dep = declare_dependency(link_with: actors_lib, dependencies: [base_dep, fuzz_guide_dep])
