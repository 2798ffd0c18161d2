"""Operating a deployment: stacks, schedules and clean-up."""
