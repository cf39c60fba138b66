subdir('web')

# None of this is on the path of a step.
service_lib = static_library('service',
  'active_job.cc', 'addresses.cc', 'commands.cc', 'daemon_log.cc', 'daemons.cc', 'drive_job.cc',
  'fleet.cc', 'head.cc', 'head_requests.cc', 'intake.cc', 'ledger.cc', 'node.cc', 'queue_store.cc', 'records.cc',
  'remote.cc', 'roots.cc', 'scheduler.cc', 'submitted_job.cc', 'views.cc',
  dependencies: [client_dep, servers_dep, web_dep], override_options: ['optimization=1'])
service_dep = declare_dependency(link_with: service_lib, dependencies: [client_dep, servers_dep, web_dep])
