"""A corpus as token files for pretraining."""

from tokext.stages.tokenize.stage import TokenizeJob, tokenize

__all__ = ["TokenizeJob", "tokenize"]
