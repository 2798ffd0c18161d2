base_model: base
extended_tokenizer: tokenizers/replace
method: subword
subword:
  input_averaging: uniform
output_dir: checkpoint
