project('lockstep', 'cpp', version: '0.2.0', license: 'Apache-2.0', meson_version: '>=1.3',
        default_options: ['cpp_std=c++20', 'buildtype=release', 'optimization=2', 'warning_level=2',
                          'unity=on', 'unity_size=64'])

cxx = meson.get_compiler('cpp')
fs = import('fs')

# Contraction would let the compiler, not the source, decide where a sum is rounded.
add_project_arguments('-ffp-contract=off', '-fno-math-errno', '-Wno-missing-field-initializers', language: 'cpp')

# Nothing replaces our functions at load time, so calls between them may be inlined.
add_project_arguments('-fno-semantic-interposition', language: 'cpp')

# Programs and messages name source files by their place in the project, wherever it is built.
add_project_arguments('-fmacro-prefix-map=' + meson.project_source_root() + '/=', language: 'cpp')

# GCC 12 sees overlapping copies in ordinary std::string code.
if cxx.get_id() == 'gcc' and cxx.version().version_compare('<13')
  add_project_arguments('-Wno-restrict', language: 'cpp')
endif

prefix = meson.project_source_root() / get_option('deps')
library_dirs = []
program_dirs = []
prefix_dep = declare_dependency()
if fs.is_dir(prefix)
  library_dirs = [prefix / 'lib']
  program_dirs = [prefix / 'bin']
  # The prefix's libraries need its own, newer libstdc++ at link time and at load time.
  prefix_dep = declare_dependency(compile_args: ['-isystem' + prefix / 'include'],
                                  link_args: ['-L' + prefix / 'lib', '-Wl,-rpath,' + prefix / 'lib'])
endif

# An install holds its own copy of what it loads from a conda prefix, and so needs no checkout.
bundles = fs.is_dir(prefix / 'conda-meta')
bundle_dir = 'lib/lockstep'
install_rpaths = {}
foreach kind : ['bindir', 'libdir']
  install_rpaths += {kind: not bundles ? ':'.join(library_dirs) : '$ORIGIN' / fs.relative_to(
    get_option('prefix') / bundle_dir / 'lib', get_option('prefix') / get_option(kind))}
endforeach

libs = {}
foreach name : ['capnp', 'crypto', 'fmt', 'hwy', 'kj', 'simdjson', 'sqlite3', 'ssl', 'tbb', 'ucp', 'ucs',
                'utf8proc', 'z', 'zstd']
  libs += {name: cxx.find_library(name, dirs: library_dirs)}
endforeach

root_dep = declare_dependency(include_directories: ['.', 'include'], dependencies: [prefix_dep, dependency('threads')])

# All that reads messages and jobs depends on this, and so shows the fuzzer which way each input went.
fuzz_guide_dep = declare_dependency()
if get_option('libfuzzer') != ''
  fuzz_guide_dep = declare_dependency(compile_args: '-fsanitize-coverage=trace-pc',
                                      link_with: static_library('edges', 'tests/fuzz/edges.cc'))
endif

# A folder uses only those before it.
subdir('base')
subdir('actors')
subdir('transport')
subdir('devices')
subdir('ops')
subdir('data')
subdir('store')
subdir('job')
subdir('replication')
subdir('worker')
subdir('coordinator')
subdir('api')
subdir('cli')

lockstep = executable('lockstep', link_whole: cli_lib, dependencies: commands_dep, install: true,
                      install_rpath: install_rpaths['bindir'])

subdir('python')
subdir('deploy')
subdir('tests')
