# A sanitized library cannot be loaded by a plain Python.
can_test_python = python_package.length() > 0 and get_option('b_sanitize') in ['', 'none']
if python_package.length() == 0
  test('python', find_program('sh'), args: ['-c', 'echo The Python package was not built.; exit 77'])
endif
if not can_test_python
  subdir_done()
endif

# By the environment that runs them. `./dev test` makes each from its file in deps/.
python_tests = {
  'test': ['clients', 'frames', 'imports', 'recommenders', 'sockets', 'text'],
  'torch': ['torch', 'imports', 'trainer', 'export'],
  # These two come with `./dev bench imported`, and are too large for every run.
  'peers': ['others_models'],
  'torchrec': ['others_models'],
}
if_present = 'test -x "$0" && exec "$0" "$@"; echo "There is no $0."; exit 77'
foreach environment, names : python_tests
  foreach name : names
    test('python-' + name, find_program('sh'), suite: 'deps-' + environment, depends: python_package, timeout: 600,
         args: ['-c', if_present, meson.project_source_root() / '.deps-' + environment / 'bin/python',
                files(name + '_test.py')],
         env: {'PYTHONPATH': meson.project_build_root() / 'python'})
  endforeach
endforeach
