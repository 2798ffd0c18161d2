model_id: base
language: hindi
corpus:
  path: hindi.txt
retention_corpus:
  path: english.txt
method: add
extension_size: 40
output_dir: tokenizers
