"""What a tensor's name says about it, for tensors that no architecture at hand accounts for."""

import re
from collections.abc import Iterable

from tokext.checkpoint.configs import Json, entries, size_keys
from tokext.checkpoint.weights import StoredTensor
from tokext.errors import TokextError

_INPUT = re.compile(
    r"(.*\.)?(embed_tokens\w*|wte|embed_in|(word_|tok_|token_)?emb(ed|edding|eddings)?|shared)\.weight",
)
_OUTPUT = re.compile(
    r"(.*\.)?(\w*lm_heads?(\.\w+)?|embed_out|(\w+_)?heads?(\.\d+)*|output_(layer|projection)|unembed\w*)\.(weight|bias)"
    r"|((model|transformer)\.)?(output|ff_out)\.(weight|bias)|.*logits?_bias"
)
# Position tables, and the parts of attention, feed-forward and state-space layers.
_BODY = re.compile(
    r"(^|[._])(wpe|pos|positions?|positional|rotary|attn|attention|mlp|ffn|feed_forward|experts?|mixer|proj|dense"
    r"|fc\d?|conv\w*|\w*norm|ln)([._]|$)"
)
_AUXILIARY = re.compile(r"(^|\.)\d+\.|mtp|nextn|medusa|draft|per_layer|audio|vision|visual")


def is_input(name: str) -> bool:
    """Whether the name is a usual one for an input embedding."""
    return _INPUT.fullmatch(name) is not None


def is_output(name: str) -> bool:
    """Whether the name is a usual one for an output head or its bias."""
    return _OUTPUT.fullmatch(name) is not None


def main_matrix(tensors: Iterable[StoredTensor], what: str) -> str | None:
    """The one matrix among `tensors` that belongs to no layer or side module."""
    names = [tensor.name for tensor in tensors if len(tensor.shape) == 2 and not _AUXILIARY.search(tensor.name)]
    if len(names) > 1:
        raise ambiguous(f"both {names[0]} and {names[1]} could be the model's {what}")
    return names[0] if names else None


def vocabulary_axis(tensor: StoredTensor, rows: int, config: Json) -> int | None:
    """The axis that token ids index, or None if the tensor has the vocabulary's size by coincidence."""
    axes = [axis for axis, size in enumerate(tensor.shape) if size == rows]
    named = is_input(tensor.name) or is_output(tensor.name)
    in_body = _BODY.search(tensor.name) is not None
    if named and axes[0] == 0 and not (in_body and _has_other_source(rows, config)):
        return 0
    # Otherwise the name and the config must agree.
    if in_body and not named and _has_other_source(rows, config):
        return None
    if len(axes) == 1 and not in_body and not _has_other_source(rows, config):
        return axes[0]
    raise ambiguous(f"{tensor.name} has shape {list(tensor.shape)}, and its {rows:,} may or may not count tokens")


def ambiguous(cause: str) -> TokextError:
    """The error for a tensor that token ids may or may not index."""
    return TokextError(
        "ambiguous_vocabulary_tensor",
        cause,
        "If the model ships its own code, set `trust_remote_code=true`; if it doesn't use the tensor, remove it.",
    )


def _has_other_source(rows: int, config: Json) -> bool:
    """Whether some other size gives `rows`: as it is, as fused projections do, or as a default feed-forward width."""
    sizes = size_keys(config)
    return any(
        rows in (value, 2 * value, 3 * value, 4 * value)
        for path, value in entries(config)
        if type(value) is int and path not in sizes and "token_i" not in str(path[-1])
    )
