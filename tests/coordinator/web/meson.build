test('web', executable('web_test', 'web_test.cc', dependencies: [web_dep, test_dep], override_options: test_options),
     protocol: 'gtest', timeout: 300)

# Debian installs Selenium for the system's Python only.
file_server = executable('file_server', 'file_server.cc', dependencies: web_dep, override_options: test_options)
test('browser', find_program('/usr/bin/python3', 'python3'), args: [files('browser_test.py'), file_server, lockstep],
     timeout: 600)
