# The package is whole in build/python, where PYTHONPATH can find it. meson-python installs the same files.
python_package = []
package_python = import('python').find_installation(pure: false, required: false)
cython = find_program('cython', dirs: program_dirs, version: '>=3.1', required: false)
if package_python.found() and cython.found() and fs.exists(package_python.get_path('include') / 'Python.h')
  subdir('lockstep')
else
  message('The Python package is left out: it needs a Python with its headers, and Cython')
endif
