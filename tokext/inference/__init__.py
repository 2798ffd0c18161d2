"""Running a model, for the stages that need more than its files."""
