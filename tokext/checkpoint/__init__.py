"""Hugging Face checkpoints as files: their tensors, their configs, and which parts of both follow the vocabulary."""
