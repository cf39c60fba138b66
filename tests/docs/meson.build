docs_python = find_program('python3', dirs: program_dirs)
test('docs-names', docs_python, args: [files('names_test.py'), lockstep], timeout: 120)

if can_test_python
  docs_compiler = cxx.cmd_array() + ['-std=c++20', '-Wall', '-Werror', '-I' + meson.project_source_root() / 'include']
  docs_libraries = []
  foreach folder : library_dirs + [fs.parent(public_lib.full_path())]
    docs_libraries += ['-L' + folder, '-Wl,-rpath,' + folder]
  endforeach
  test('docs-examples', docs_python, args: [files('examples_test.py'), meson.project_build_root()],
       env: {'COMPILER': '\n'.join(docs_compiler), 'LIBRARIES': '\n'.join(docs_libraries + ['-llockstep'])},
       depends: [lockstep, public_lib, parquet_module, python_package], timeout: 900)
endif
