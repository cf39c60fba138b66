capnp = find_program('capnp', dirs: program_dirs)
capnp_plugin = find_program('capnpc-c++', dirs: program_dirs)
protocol = custom_target('protocol', input: 'protocol.capnp', output: ['protocol.capnp.h', 'protocol.capnp.c++'],
  command: [capnp, 'compile', '--src-prefix=@CURRENT_SOURCE_DIR@', '--import-path=' + prefix / 'include',
            '--output=' + capnp_plugin.full_path() + ':@OUTDIR@', '@INPUT@'])
