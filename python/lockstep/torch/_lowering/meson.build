foreach name : ['__init__.py', 'elementwise.py', 'frames.py', 'graph.py', 'interpreter.py', 'lines.py', 'lookups.py', 'losses.py',
                'networks.py', 'products.py', 'program.py', 'reductions.py', 'shapes.py', 'strides.py', 'totals.py']
  package_sources += 'torch/_lowering' / name
  python_package += fs.copyfile(name)
endforeach
