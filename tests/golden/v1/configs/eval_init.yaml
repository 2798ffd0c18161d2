base_model: base
models:
- checkpoint
data_file: hindi.txt
max_docs: 2
device: cpu
output_json: reports/eval_init.json
