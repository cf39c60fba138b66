echo = executable('echo', 'echo.cc', dependencies: transport_dep, override_options: test_options)
test('transport', executable('transport_test', 'codec_test.cc', 'network_test.cc', 'port_test.cc', 'token_test.cc',
                             cpp_args: ['-DLOCKSTEP_ECHO="@0@"'.format(echo.full_path()),
                                        '-DLOCKSTEP_CAPNP="@0@"'.format(capnp.full_path()),
                                        '-DLOCKSTEP_SCHEMAS="@0@"'.format(meson.project_source_root() / 'transport/messages')],
                             dependencies: [transport_dep, test_dep], override_options: test_options),
     depends: echo, protocol: 'gtest', timeout: 300)
