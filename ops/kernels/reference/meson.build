reference_sources = files('dense.cc', 'owner.cc', 'reference_kernels.cc', 'segments.cc', 'sequences.cc',
                          'vectors.cc')
