"""Resize a model to an extended tokenizer, by editing its files."""

from tokext.stages.init_embeddings.stage import init_embeddings

__all__ = ["init_embeddings"]
