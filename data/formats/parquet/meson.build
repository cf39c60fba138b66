parquet_deps = [root_dep]
foreach name : ['arrow', 'parquet']
  parquet_deps += cxx.find_library(name, dirs: library_dirs)
endforeach
parquet_module = shared_module('lockstep-parquet', 'module.cc', 'readers.cc', 's3.cc', 'writer.cc',
                               name_prefix: '', dependencies: parquet_deps,
                               gnu_symbol_visibility: 'hidden', install: true, install_dir: bundle_dir,
                               install_rpath: bundles ? '$ORIGIN/lib' : ':'.join(library_dirs))
