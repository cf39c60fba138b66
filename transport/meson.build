capnp = find_program('capnp', dirs: program_dirs)
capnp_plugin = find_program('capnpc-c++', dirs: program_dirs)
protocol = custom_target('protocol', input: 'protocol.capnp', output: ['protocol.capnp.h', 'protocol.capnp.c++'],
  command: [capnp, 'compile', '--src-prefix=@CURRENT_SOURCE_DIR@', '--import-path=' + prefix / 'include',
            '--output=' + capnp_plugin.full_path() + ':@OUTDIR@', '@INPUT@'])

transport_deps = [actors_dep, libs['capnp'], libs['kj'], libs['crypto'], libs['ssl'], libs['ucp'], libs['ucs']]
transport_lib = static_library('transport', protocol,
  'batching_socket.cc', 'call_pipe.cc', 'codec.cc', 'connection.cc', 'control.cc', 'crypto.cc', 'listener.cc', 'medium.cc',
  'queue_folder.cc', 'socket_address.cc', 'tls_context.cc', 'tls_link.cc', 'tls_network.cc', 'token.cc', 'ucx_context.cc',
  'ucx_link.cc', 'ucx_links.cc', 'ucx_worker.cc',
  dependencies: transport_deps)
transport_dep = declare_dependency(link_with: transport_lib, dependencies: transport_deps)

executable('kill_loop', meson.project_source_root() / 'bench/kill_loop.cc', dependencies: transport_dep,
           build_by_default: false)
