"""Bits per byte: how well checkpoints predict the same text, whatever their tokenizers."""

from tokext.stages.eval_init.probe_text import sample_probe_text
from tokext.stages.eval_init.stage import REFERENCE_LABEL, eval_init, score_model

__all__ = ["REFERENCE_LABEL", "eval_init", "sample_probe_text", "score_model"]
