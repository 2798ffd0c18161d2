path: checkpoint
base: base
output: reports/verify.json
