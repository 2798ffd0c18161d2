# format_version: 1
# tokext run -c recommended.yaml
parameters:
  model_id: base
  language: hindi
  corpus:
    path: hindi.txt
  retention_corpus:
    path: english.txt
  holdout:
    fraction: 0.2
  eval_init:
    max_docs: 2
    probe_steps: 2
    probe_passage_bytes: 64
  gates:
    max_retention_bpb_ratio: 'off'
    max_target_bpb_ratio: 'off'
  extend:
    method: add
    extension_size: 40
    multiword_fraction: 0.0
  init_embeddings:
    method: baseline
