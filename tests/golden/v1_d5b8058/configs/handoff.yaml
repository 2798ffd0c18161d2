model: models:/two@ready
output_dir: handoff
