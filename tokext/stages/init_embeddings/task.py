"""The earlier name of `InitContext`."""

from tokext.stages.init_embeddings.context import InitContext as Task

__all__ = ["Task"]
