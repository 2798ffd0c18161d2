tokenizer: tokenizers/add
label: add
corpus:
  path: hindi.txt
output: reports/evaluate.json
