"""The key that the stages which read a whole corpus share."""

from typing import Annotated

from pydantic import Field

WorkerCount = Annotated[
    int | None, Field(gt=0, le=1024, description="Cores to use. Unset: `TOKEXT_WORKERS`, or all within the CPU limit.")
]
