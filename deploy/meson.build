# A program that links the library must load the newer libstdc++ that its dependencies need.
cxx_runtime_dirs = library_dirs
if bundles
  cxx_runtime_dirs = ['${prefix}' / bundle_dir / 'cxx']
  meson.add_install_script(find_program('python3', dirs: program_dirs), files('package/bundle.py'),
                           prefix, bundle_dir, get_option('datadir') / 'doc/lockstep/licenses',
                           lockstep, get_option('bindir'), public_lib, get_option('libdir'),
                           parquet_module, bundle_dir)
endif
# It comes before libdir, which may hold the system's.
public_link_args = []
foreach folder : cxx_runtime_dirs + ['${libdir}']
  public_link_args += ['-L' + folder, '-Wl,-rpath,' + folder]
endforeach
import('pkgconfig').generate(name: 'lockstep', description: 'Parameter server clients, models, meshes and segment sums',
                             libraries: [public_link_args, '-llockstep'])

install_data('completion.bash', rename: 'lockstep', install_dir: get_option('datadir') / 'bash-completion/completions')

install_data('systemd/lockstep-coordinator.service', 'systemd/lockstep-serve@.service',
             'systemd/lockstep-worker@.service',
             install_dir: 'lib/systemd/system')
install_data('systemd/sysusers.conf', rename: 'lockstep.conf', install_dir: 'lib/sysusers.d')
install_data('systemd/tmpfiles.conf', rename: 'lockstep.conf', install_dir: 'lib/tmpfiles.d')

shared_dir = get_option('datadir') / 'lockstep'
install_data('slurm/lockstep.sbatch', install_dir: shared_dir)
install_subdir('kubernetes', exclude_files: 'token', install_dir: shared_dir)
install_subdir('../examples', exclude_directories: ['runs', '.lockstep-cache'], install_dir: shared_dir)

manual_dir = get_option('datadir') / 'doc/lockstep'
install_data('../README.md', '../CHANGELOG.md', '../LICENSE', install_dir: manual_dir)
install_subdir('../docs', install_dir: manual_dir)
