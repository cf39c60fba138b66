test('actors', executable('actors_test', 'actors_test.cc', 'supervisor_test.cc', dependencies: [actors_dep, test_dep],
     override_options: test_options), protocol: 'gtest', timeout: 300)
