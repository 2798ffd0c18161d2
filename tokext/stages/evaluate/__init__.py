"""Fertility: how many tokens a tokenizer spends on a text."""

from tokext.stages.evaluate.stage import evaluate, headline_metric

__all__ = ["evaluate", "headline_metric"]
