"""The value of a `device` key."""

import re
from typing import Annotated

from pydantic import AfterValidator


def _check_device(device: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9][0-9]*))?", device):
        raise ValueError("It should be auto, cpu, mps, cuda or cuda:N")
    return device


Device = Annotated[str, AfterValidator(_check_device)]
