gtest = cxx.find_library('gtest', dirs: library_dirs, required: get_option('tests'))
if not gtest.found()
  subdir_done()
endif

test_dep = declare_dependency(dependencies: [
  gtest,
  cxx.find_library('gmock', dirs: library_dirs),
  cxx.find_library('gtest_main', dirs: library_dirs),
  base_dep,
])
# Test code is not timed, and compiles far sooner unoptimised.
test_options = ['optimization=0']

foreach folder : ['base', 'actors', 'transport', 'devices', 'ops', 'data', 'store', 'job', 'replication', 'worker', 'coordinator',
                  'arithmetic', 'job/plan', 'simulator', 'api', 'cli', 'fake_gpu', 'coordinator/queue', 'coordinator/web', 'python',
                  'live', 'parity', 'fuzz', 'deploy', 'docs']
  subdir(folder)
endforeach
