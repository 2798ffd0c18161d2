# Nemotron 3 Nano for Malayalam. The base is about 60 GB: scoring it needs a GPU, and the run as much disk again.
parameters:
  model_id: nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-Base-BF16
  language: malayalam
  corpus:
    hf_dataset: ai4bharat/sangraha
    hf_name: verified
    hf_split: mal
    samples: 1000000
  retention_corpus:
    hf_dataset: wikimedia/wikipedia
    hf_name: 20231101.en
    samples: 1000
  extend:
    method: add
    extension_size: 30000
    target_script_only: true
  init_embeddings:
    method: calibrated   # `subword` needs no GPU here; it starts far worse, and catches up in pretraining
    calibrated:
      retention_corpus:
        hf_dataset: wikimedia/wikipedia
        hf_name: 20231101.en
        samples: 10000
  eval_init:
    max_docs: 500
  cluster:
    checkpoint_size: 60Gi
    # One GPU of 80 GB: `calibrated` plans 73.1 GiB, of which 58.8 GiB are weights. For smaller GPUs, raise `gpus`.
    gpu: {gpus: 1, cpus: 8, memory: 96Gi}
