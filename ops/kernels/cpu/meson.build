cpu_sources = files('batched_product.cc', 'cpu_kernels.cc', 'linear.cc', 'onednn.cc', 'product.cc', 'rearrange.cc',
                    'segments.cc')
simd_sources = files('layer_simd.cc', 'owner_simd.cc', 'segment_simd.cc', 'sequence_simd.cc', 'sparse_product.cc')
