data_deps = [devices_dep, libs['hwy'], libs['simdjson'], libs['utf8proc'], libs['z'], libs['zstd'],
             dependency('dl'), cxx.find_library('iconv', dirs: library_dirs, required: false)]
data_lib = static_library('data',
  'build.cc', 'build_sequences.cc', 'byte_source.cc', 'cache.cc', 'cells.cc', 'columns.cc', 'csv_records.cc',
  'dataset.cc', 'distinct.cc', 'encoding.cc', 'file.cc', 'inference.cc', 'json.cc', 'labels.cc', 'layout.cc', 'libsvm.cc',
  'row_parser.cc', 'rows.cc', 'sample_file.cc', 'sample_order.cc', 'scan.cc', 'statistics.cc', 'synthetic.cc',
  'text_file.cc', 'text_reader.cc', 'bag_items.cc', 'category_texts.cc', 'chunks.cc', 'earlier_schema.cc',
  'exchange.cc', 'input.cc', 'parquet_file.cc', 'part_files.cc', 'row_stream.cc', 'schema.cc', 'split.cc',
  'column_reader.cc', 'lookalikes.cc', 'arrow.cc', 'codes.cc', 'id_sample.cc', 'json_lines.cc', 'respellings.cc',
  'entry_scaling.cc', 'spelling.cc', 'times.cc', 'unicode.cc', 'value_rule.cc',
  dependencies: data_deps)
data_dep = declare_dependency(link_with: data_lib, dependencies: data_deps)

subdir('parquet')
