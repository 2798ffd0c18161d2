enable_cache: true
parameters:
  model_id: base
  language: hindi
  corpus:
    path: hindi.txt
  retention_corpus:
    path: english.txt
  extend:
    extension_size: 40
  holdout:
    fraction: 0.2
    max_docs: 5
  eval_init:
    max_docs: 2
  gates:
    max_retention_bpb_ratio: 'off'
    max_target_bpb_ratio: 'off'
  cluster:
    retries: 1
    gpu:
      gpus: 1
      memory: 8Gi
