"""Makes `zenml pipeline run extend_and_eval` work: ZenML imports a bare name as a module, and wants a pipeline."""

import sys

from tokext.pipelines.extend_and_eval import extend_and_eval

sys.modules[__name__] = extend_and_eval  # type: ignore[assignment]
