model_id: base
language: hindi
corpus:
  path: hindi.txt
retention_corpus:
  path: english.txt
methods:
- add
- replace
extension_sizes:
- 40
multiword_fractions:
- 0
- 0.1
corpus_sizes:
- 30
other_corpora:
  other:
    path: hindi_eval.txt
engines:
- subword
- baseline
holdout:
  fraction: 0.2
eval_init:
  max_docs: 2
  probe_steps: 2
  probe_passage_bytes: 64
gates:
  max_retention_bpb_ratio: 'off'
  max_target_bpb_ratio: 'off'
output_dir: sweep
