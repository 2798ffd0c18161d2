retention_corpus:
  path: english.txt
holdout:
  fraction: 0.2
  max_docs: 3
eval_init:
  max_docs: 2
registry:
  name: two
model_id: models:/two@trained
language: hindi
corpus:
  path: hindi.txt
extend:
  extension_size: 10
gates:
  max_retention_bpb_ratio: 'off'
  max_target_bpb_ratio: 'off'
  min_token_reduction: 0.9
  on_failure: register
