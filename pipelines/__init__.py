"""Pipelines: wiring and configs."""
