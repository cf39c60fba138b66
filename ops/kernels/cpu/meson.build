cpu_sources = files('bf16_linear.cc', 'column_sums.cc', 'cpu_kernels.cc', 'library_product.cc', 'linear.cc',
                    'onednn.cc', 'product.cc', 'rearrange.cc', 'segments.cc')
simd_sources = files('layer_simd.cc', 'owner_simd.cc', 'product_simd.cc', 'segment_simd.cc', 'sequence_simd.cc')
