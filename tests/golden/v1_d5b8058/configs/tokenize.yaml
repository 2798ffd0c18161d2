tokenizer: handoff/checkpoint
corpus:
  path: english.txt
output_dir: english_tokens
