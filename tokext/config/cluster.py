"""The pipeline's `cluster` block: what each step's pod asks for."""

import math
import re
from fractions import Fraction
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveFloat

from tokext.config.base import Config

_SIZE = re.compile(r"(\d+(?:\.\d+)?)([MGT])(i?)", re.ASCII)


def size_in_bytes(size: str) -> int:
    """The bytes in a Kubernetes quantity such as `64Gi`."""
    # A unit is required, and a capital one: to Kubernetes `64` is 64 bytes and `64m` is less than one.
    if not (parts := _SIZE.fullmatch(size)) or not float(parts[1]):
        raise ValueError("It should be a size such as 512Mi or 64Gi")
    unit: int = (1024 if parts[3] else 1000) ** ("MGT".index(parts[2]) + 2)
    return math.ceil(Fraction(parts[1]) * unit)


def size_quantity(size: str) -> str:
    """`size` as a whole number of a unit, rounded up. Kubeflow refuses `1.5Gi`, and `1.1Gi` is no whole byte count."""
    return f"{math.ceil(size_in_bytes(size) / 2**20)}Mi" if "." in size else size


def cpu_quantity(cpus: float) -> str:
    """`cpus` in whole millicores, rounded up, which is the finest that Kubernetes counts."""
    return f"{math.ceil(Fraction(str(cpus)) * 1000)}m"


def _from_millicores(cpus: Any) -> Any:
    return int(cpus[:-1]) / 1000 if isinstance(cpus, str) and re.fullmatch(r"[0-9]+m", cpus) else cpus


def _check_size(size: str) -> str:
    size_in_bytes(size)
    return size


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", name):
        raise ValueError("It should be a name of lower-case letters, digits, dots and hyphens")
    return name


Cores = Annotated[PositiveFloat, BeforeValidator(_from_millicores)]
Size = Annotated[str, AfterValidator(_check_size)]
KubernetesName = Annotated[str, AfterValidator(_check_name)]


class Toleration(Config):
    """A Kubernetes toleration, which lets a pod run on a tainted node."""

    key: str = Field(min_length=1)
    value: str | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class PodConfig(Config):
    """The resources and placement that a step's pod requests."""

    cpus: Cores | None = Field(None, description="Cores to request, as `4` or `500m`. Each whole one gets a worker.")
    memory: Size | None = Field(None, description="Memory to request, and the limit: `64Gi`.")
    gpus: NonNegativeInt | None = Field(
        None, description="`nvidia.com/gpu`. Unset: 1 for steps that run a model, else 0."
    )
    disk: Size | None = Field(None, description="Ephemeral storage, besides what `checkpoint_size` adds.")
    node_selector: dict[str, str] | None = Field(None, description="Labels that the node must have.")
    tolerations: list[Toleration] | None = Field(None, description="Each has `key`, `operator`, `value`, `effect`.")


class ClusterConfig(Config):
    """The `cluster` block: the image, retries, and pods by pool and by step."""

    image: str | None = Field(None, min_length=1, description="The steps' image. Unset: the stack's.")
    hf_token_secret: KubernetesName | None = Field(None, description="A Secret whose `HF_TOKEN` key the steps get.")
    retries: NonNegativeInt = Field(2, description="How often a step whose pod fails or is lost starts again.")
    max_pending_minutes: PositiveFloat = Field(
        60, description="How long a pod may wait for a node while no other step runs. Then the run fails."
    )
    checkpoint_size: Size | None = Field(None, description="The base's size. Steps request disk for each copy.")
    cpu: PodConfig = Field(default_factory=PodConfig, description="Pods without a GPU.")
    gpu: PodConfig = Field(default_factory=PodConfig, description="Pods with a GPU.")
    steps: dict[str, PodConfig] | None = Field(
        None, description="By step id, keys that beat those of `cpu` or `gpu`. `count_shard` names every shard."
    )
