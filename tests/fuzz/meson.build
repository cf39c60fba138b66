source_arg = '-DLOCKSTEP_SOURCE="@0@"'.format(meson.project_source_root())
fuzz_targets = static_library('fuzz_targets', 'cluster_target.cc', 'reader_targets.cc', 'spoiler.cc',
                              cpp_args: source_arg, dependencies: [simulator_dep, server_dep], override_options: test_options)
test('fuzz', executable('fuzz_test', 'daemons_test.cc', 'fuzz_test.cc', cpp_args: source_arg, link_with: fuzz_targets,
                        dependencies: [simulator_dep, process_dep, test_dep], override_options: test_options),
     depends: lockstep, protocol: 'gtest', timeout: 600)

if get_option('libfuzzer') != ''
  # libFuzzer has a stub for the function of edges.cc, which comes first.
  executable('fuzzer', 'fuzzer.cc', link_with: fuzz_targets, link_args: [get_option('libfuzzer'), '-Wl,--allow-multiple-definition'],
             dependencies: simulator_dep, override_options: test_options)
endif
