"""Continued pretraining of an extended checkpoint, with a recipe that keeps what the base knew."""

from tokext.stages.train.stage import train

__all__ = ["train"]
