"""What a step needs of its pod. Each step declares its own, and the pipeline's runtime turns them into requests."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from zenml.steps import BaseStep

_ATTRIBUTE = "tokext_needs"


@dataclass(frozen=True)
class Needs:
    """A step's need for a GPU and for disk. An instance decorates the step that it describes."""

    gpu: Callable[[dict[str, Any]], bool] = lambda keys: False
    """Whether it runs a model on a GPU, given its `keys` parameter."""
    checkpoint_copies: int = 0
    """How many copies of the weights it holds on its own disk."""

    def __call__(self, step: BaseStep) -> BaseStep:
        setattr(step.entrypoint, _ATTRIBUTE, self)
        return step


def needs_of(step: BaseStep) -> Needs:
    """What the step declared; by default, neither a GPU nor disk."""
    return getattr(step.entrypoint, _ATTRIBUTE, Needs())


SCORING = Needs(gpu=lambda keys: keys.get("device") != "cpu", checkpoint_copies=1)
