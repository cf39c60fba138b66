fingerprints_test = executable('fingerprints_test', 'fingerprints_test.cc',
  cpp_args: '-DLOCKSTEP_ARITHMETIC_DIR="@0@"'.format(meson.current_source_dir()),
  link_with: [in_process, kernel_suite], dependencies: [coordinator_dep, test_dep], override_options: test_options)
test('fingerprints', fingerprints_test, protocol: 'gtest', timeout: 600)

python = find_program('python3', dirs: program_dirs)
test('arithmetic', python, args: [files('commands_test.py'), lockstep, fingerprints_test], timeout: 900)
