"""Makes `zenml pipeline run extend_and_eval` work: ZenML imports a bare name as a module, and wants a pipeline."""

import sys

from tokext.pipelines.extend_and_eval import extend_and_eval

# `from extend_and_eval import extend_and_eval` looks the name up on what stands in for this module.
extend_and_eval.extend_and_eval = extend_and_eval  # type: ignore[attr-defined]
sys.modules[__name__] = extend_and_eval  # type: ignore[assignment]
