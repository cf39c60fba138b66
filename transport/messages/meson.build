schemas = ['common.capnp', 'control.capnp', 'job.capnp', 'servers.capnp', 'replication.capnp',
           'daemons.capnp', 'commands.capnp', 'children.capnp']

generated = ['message.capnp.h', 'layouts.capnp.h', 'instances.capnp.h']
foreach schema : schemas
  generated += schema + '.h'
endforeach
capnp = find_program('capnp', dirs: program_dirs)
message_headers = custom_target('messages', input: schemas, output: generated,
  command: [find_program('python3', dirs: program_dirs), files('generate.py'), capnp,
            fs.parent(fs.parent(capnp.full_path())) / 'include', '@OUTDIR@', '@INPUT@'])
alias_target('message-headers', message_headers)
