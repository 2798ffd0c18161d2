"""The machine's resources: memory limits and compiled loops."""
