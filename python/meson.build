# The package is whole in build/python, where PYTHONPATH can find it. backend.py packs it as a wheel.
python_package = []
package_python = find_program('python3', dirs: program_dirs, required: false)
python_folders = []
if package_python.found()
  python_folders = run_command(package_python, '-c',
    'import nanobind, sysconfig; print(nanobind.source_dir()); print(sysconfig.get_path("include"))',
    check: false).stdout().splitlines()
endif
for_wheel = get_option('python_headers') != ''
if python_folders.length() == 2 and (for_wheel or fs.exists(python_folders[1] / 'Python.h'))
  subdir('lockstep')
else
  message('The Python package is left out: it needs a Python with its headers, and nanobind')
endif
