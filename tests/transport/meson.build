echo = executable('echo', 'echo.cc', dependencies: transport_dep, override_options: test_options)
test('transport', executable('transport_test', 'codec_test.cc', 'network_test.cc', 'port_test.cc', 'token_test.cc',
                             cpp_args: '-DLOCKSTEP_ECHO="@0@"'.format(echo.full_path()),
                             dependencies: [transport_dep, test_dep], override_options: test_options),
     depends: echo, protocol: 'gtest', timeout: 300)
