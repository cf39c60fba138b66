tokenizer_script = configure_file(input: 'tokenizer_script.h.in', output: 'tokenizer_script.h',
                                  configuration: {'SCRIPT': fs.read('tokenizer.py')})
