subdir('tokens')

data_deps = [actors_dep, devices_dep, libs['hwy'], libs['simdjson'], libs['utf8proc'], libs['z'], libs['zstd'],
             cxx.find_library('iconv', dirs: library_dirs, required: false)]
data_lib = static_library('data',
  'files/byte_source.cc', 'files/encoding.cc', 'files/file.cc', 'files/part_files.cc', 'files/unicode.cc',
  'values/bag_items.cc', 'values/cells.cc', 'values/spelling.cc', 'values/times.cc',
  'formats/arrow.cc', 'formats/arrow_module.cc', 'formats/chunks.cc', 'formats/csv_layout.cc',
  'formats/csv_records.cc', 'formats/file_format.cc', 'formats/json_lines.cc', 'formats/layout.cc',
  'formats/libsvm.cc', 'formats/text_reader.cc',
  'schema/column_reader.cc', 'schema/columns.cc', 'schema/distinct.cc', 'schema/inference.cc', 'schema/json.cc',
  'schema/labels.cc', 'schema/schema.cc', 'schema/value_rule.cc',
  'sampling/sample_order.cc',
  'rows/codes.cc', 'rows/shared_scan.cc', 'rows/input.cc', 'rows/row_parser.cc', 'rows/rows.cc', 'rows/scan.cc',
  'rows/event_sorter.cc', 'rows/row_extras.cc', 'rows/sequences.cc', 'rows/split.cc', 'rows/text_index.cc',
  'statistics/earlier_schema.cc', 'statistics/entry_scaling.cc', 'statistics/statistics.cc',
  'checks/id_sample.cc', 'checks/lookalikes.cc', 'checks/respellings.cc',
  'cache/build.cc', 'cache/build_sequences.cc', 'cache/cache.cc', 'cache/category_texts.cc', 'cache/manifest.cc',
  'cache/build_events.cc', 'cache/histories.cc', 'cache/history_file.cc', 'cache/training_files.cc',
  'cache/build_text.cc', 'cache/sample_file.cc', 'cache/synthetic.cc', 'cache/text_file.cc', 'cache/text_source.cc',
  'tokens/documents.cc', 'tokens/token_file.cc', 'tokens/tokenizer.cc',
  'loading/load.cc', 'loading/row_stream.cc',
  dependencies: data_deps)
data_dep = declare_dependency(link_with: data_lib, dependencies: data_deps)

subdir('formats/parquet')
