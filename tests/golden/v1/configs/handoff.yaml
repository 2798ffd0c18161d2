model: models:/base-hindi@ready
output_dir: handoff
