model_id: base
language: hindi
corpus:
  path: hindi.txt
retention_corpus:
  path: english.txt
eval_corpus:
  path: hindi_eval.txt
count_shards: 2
extend:
  method: replace
  extension_size: 20
  multiword_fraction: 0.1
eval_init:
  max_docs: 2
  probe_steps: 2
  probe_passage_bytes: 64
gates:
  max_retention_bpb_ratio: 'off'
  max_target_bpb_ratio: 'off'
