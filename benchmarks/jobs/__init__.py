"""What is timed. A module is one side of a comparison, and imports all that this side needs and nothing else."""

from collections.abc import Callable
from typing import Any

Work = Callable[[], Any]
"""A job does its untimed set-up, if it has any, and returns this. The result must fit in JSON."""
