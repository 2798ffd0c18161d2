"""New rows fitted against the frozen model."""

from tokext.stages.init_embeddings.calibrated.engine import Calibrated

__all__ = ["Calibrated"]
