"""`${key}` and `${oc.env:NAME}` in a config file, resolved by OmegaConf within a limit.

OmegaConf has no limit of its own, so forty lines such as `b: ${a}${a}` would fill any memory. Keys can be computed, so
the growth can't be told beforehand: it is measured as it happens.
"""

from typing import Any, cast
from unittest.mock import patch

from omegaconf import Container, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from omegaconf.grammar_visitor import GrammarVisitor

from tokext.errors import TokextError, first_line

MAX_CHARACTERS = 2_000_000
_LOOKUP_COST = 1000  # in characters, since even an empty value takes time to look up


def interpolated(data: dict[str, Any], path: str) -> dict[str, Any]:
    """`data`, which came from the file `path`, with its references resolved."""
    visit, spent = GrammarVisitor.visitInterpolation, 0

    def metered(visitor: GrammarVisitor, reference: Any) -> Any:
        nonlocal spent
        value = visit(visitor, reference)
        size = len(str(OmegaConf.to_container(value, resolve=True) if isinstance(value, Container) else value))
        if (spent := spent + size + _LOOKUP_COST) > MAX_CHARACTERS:
            raise RecursionError
        return value

    try:
        with patch.object(GrammarVisitor, "visitInterpolation", metered):
            return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.create(data), resolve=True))
    except (OmegaConfBaseException, RecursionError) as error:
        if isinstance(error, RecursionError) or "RecursionError" in str(error):  # OmegaConf wraps what it catches
            cause = f"the `${{...}}` references in {path} are too many, nest too deep or expand too far"
            raise TokextError("invalid_config_file", cause, "Write the values out.") from None
        remedy = "Write `${oc.env:NAME,default}` for a variable, `${key}` for another key, or `\\${` for the text."
        raise TokextError("invalid_config_file", f"{path}, `{error.full_key}`: {first_line(error)}", remedy) from None
