subdir('messages')

transport_deps = [actors_dep, libs['capnp'], libs['kj'], libs['crypto'], libs['ssl'], libs['ucp'], libs['ucs']]
transport_lib = static_library('transport', message_headers,
  'connection.cc', 'tls_network.cc', 'messages/child_messages.cc', 'messages/codec.cc', 'messages/messages.cc',
  'sockets/batching_socket.cc', 'sockets/call_pipe.cc', 'sockets/listener.cc', 'sockets/socket_address.cc',
  'tls/crypto.cc', 'tls/tls_context.cc', 'tls/tls_link.cc', 'tls/token.cc', 'ucx/medium.cc', 'ucx/queue_folder.cc',
  'ucx/ucx_context.cc', 'ucx/ucx_link.cc', 'ucx/ucx_links.cc', 'ucx/ucx_worker.cc',
  dependencies: transport_deps)
transport_dep = declare_dependency(link_with: transport_lib, sources: message_headers, dependencies: transport_deps)

executable('kill_loop', meson.project_source_root() / 'bench/kill_loop.cc', dependencies: transport_dep,
           build_by_default: false)
