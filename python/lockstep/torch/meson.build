foreach name : ['__init__.py', '_checkpoints.py', '_collection.py', '_export.py', '_gradients.py', '_lanes.py', '_layers.py',
                '_passes.py', '_pins.py', '_processes.py', '_pull.py', '_serving.py', '_sums.py', '_tables.py', '_trained.py', '_trainer.py', '_tree.py']
  package_sources += 'torch' / name
  python_package += fs.copyfile(name)
endforeach
subdir('_lowering')
