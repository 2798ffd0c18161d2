retention_corpus:
  path: english.txt
holdout:
  fraction: 0.2
  max_docs: 3
eval_init:
  max_docs: 2
registry:
  name: two
model_id: base
languages:
  bengali:
    corpus:
      path: bengali.txt
  hindi:
    corpus:
      path: hindi.txt
retention_corpora:
  french:
    path: french.txt
extend:
  extension_size: 40
gates:
  max_retention_bpb_ratio: 'off'
  max_target_bpb_ratio: 'off'
tokenize:
  output_dir: tokens
  add_bos: false
  whole_corpus: true
