"""Which of a checkpoint's tensors are indexed by token id, and whether its embeddings are tied.

The architecture is asked first: it is built with two vocabulary sizes, and the tensors that change shape follow the
vocabulary. Names decide only for tensors that it doesn't know, such as MTP heads or those of untrusted code.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from tokext.checkpoint.configs import Json, edited, entries, size_keys
from tokext.checkpoint.pretrained import Skeleton
from tokext.checkpoint.row_plan import row_count_mismatch
from tokext.checkpoint.weights import StoredTensor, Weights
from tokext.errors import TokextError

Side = Literal["input", "output"]
TIE_KEY = "tie_word_embeddings"
_EXTRA_ROWS = 1024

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


@dataclass(frozen=True)
class VocabularyTensor:
    """A tensor whose `axis` token ids index, on the model's input or output side."""

    name: str
    axis: int
    side: Side
    shared: bool = False
    """Whether it is a tied model's one matrix, which may be stored under several names."""


@dataclass(frozen=True)
class Layout:
    """A checkpoint's vocabulary tensors, with the stored names of its embedding and its head."""

    rows: int
    """The length of each vocabulary axis. It may exceed the number of tokens."""
    input: str
    output: str
    """The same as `input` if only one matrix is stored."""
    tied: bool
    """Whether transformers loads one matrix: `says_tied`, and no second matrix with other values is stored."""
    says_tied: bool
    """Whether the config or its class asks for tying. With no flag and no class to ask, what is stored decides."""
    tensors: dict[str, VocabularyTensor]


def find_layout(weights: Weights, stated: Json, config: Json, skeleton: Skeleton | None) -> Layout:
    """The layout of `weights`. `stated` is `config.json` as written; `config` has the class's defaults too."""
    input_, output = _find_matrices(weights, skeleton)
    says_tied = _says_tied(config, skeleton)
    if input_ is None and says_tied and skeleton:
        input_ = output  # of two tied names, either may be the one that was stored
    if input_ is None:
        raise _missing("input embedding")
    rows = weights.tensors[input_].shape[0]
    if rows not in size_keys(config).values():
        if skeleton and len(skeleton.tensors[skeleton.input_name]) == rows:
            raise reserved_ids(f"the architecture gives {input_} more rows than the vocabulary has ids")
        raise row_count_mismatch(f"{input_} has {rows:,} rows, which is not the vocabulary size in config.json")

    known_axes = _known_axes(weights, stated, config, skeleton, rows) if skeleton else {}
    tensors = {input_: VocabularyTensor(input_, 0, "input")}
    for name, stored in weights.tensors.items():
        if name == input_ or rows not in stored.shape:
            continue
        axis = known_axes[name] if name in known_axes else _guess_axis(stored, rows, config)
        if axis is not None:
            tensors[name] = VocabularyTensor(name, axis, _side_of(name, output))

    if output is None and input_ not in known_axes:
        heads = [weights.tensors[name] for name, tensor in tensors.items() if tensor.side == "output"]
        output = _main_matrix(heads, "output head")
    may_be_tied = says_tied is not False
    if output is None:
        if not may_be_tied:
            raise _missing("output head")
        output = input_
    if output not in tensors:
        raise row_count_mismatch(f"{output} doesn't have the {rows:,} rows of {input_}")

    shared = []
    if may_be_tied:
        shared = [name for name in tensors if name == input_ or weights.same_values(name, input_)]
    tied = output in shared
    if tied:
        tensors |= {name: replace(tensors[name], shared=True) for name in shared}
    return Layout(rows, input_, output, tied, tied or bool(says_tied), tensors)


def reserved_ids(cause: str) -> TokextError:
    """The error for a model that gives a meaning to the ids where new tokens would go."""
    return TokextError("reserved_token_ids", cause, "Extend the text-only model that this one was built from.")


def _missing(what: str) -> TokextError:
    return TokextError(
        "unsupported_model",
        f"the checkpoint has no {what} under a known name",
        "Give a causal language model; if it ships its own code, set `trust_remote_code=true`.",
    )


def _find_matrices(weights: Weights, skeleton: Skeleton | None) -> tuple[str | None, str | None]:
    """The stored names of the input embedding and the output head, as far as they are stored."""
    input_ = output = None
    if skeleton:
        input_ = skeleton.name_in(weights, skeleton.input_name)
        output = skeleton.name_in(weights, skeleton.output_name)
    if input_:
        return input_, output
    stored = weights.tensors.values()
    input_ = _main_matrix([tensor for tensor in stored if is_input(tensor.name)], "input embedding")
    if output is None:
        output = _main_matrix([tensor for tensor in stored if is_output(tensor.name)], "output head")
    return input_, output


def _says_tied(config: Json, skeleton: Skeleton | None) -> bool | None:
    """Whether tying is asked for: by the architecture if known, else by the config's outermost flag, else None."""
    if skeleton:
        return skeleton.tied
    flags = {path: value for path, value in entries(config) if path[-1] == TIE_KEY}
    if not flags:
        return None
    return bool(flags[min(flags, key=len)])


def _known_axes(weights: Weights, stated: Json, config: Json, skeleton: Skeleton, rows: int) -> dict[str, int | None]:
    """By stored name, the vocabulary axis of each tensor that has one, and None for those that only seem to."""
    larger = {path: rows + _EXTRA_ROWS for path, size in size_keys(config).items() if size == rows}
    grown = skeleton.rebuilt(edited(stated, larger)).tensors
    axes: dict[str, int | None] = {}
    for name, tensor in skeleton.tensors.items():
        sizes = list(zip(tensor.shape, grown[name].shape, strict=True))
        changed = [axis for axis, (before, after) in enumerate(sizes) if before != after]
        if not changed and rows not in tensor.shape:
            continue
        if changed and [sizes[axis] for axis in changed] != [(rows, rows + _EXTRA_ROWS)]:
            raise reserved_ids(f"{name} grows with the vocabulary, but doesn't have one row for each id")
        for stored in weights.tensors.keys() & skeleton.stored_names(name, tensor):
            if changed and weights.tensors[stored].shape != tuple(tensor.shape):
                shape = list(weights.tensors[stored].shape)
                raise row_count_mismatch(f"{stored} has shape {shape}, but config.json gives {list(tensor.shape)}")
            axes[stored] = changed[0] if changed else None
    return axes


def is_input(name: str) -> bool:
    """Whether the name is a usual one for an input embedding."""
    return _INPUT.fullmatch(name) is not None


def is_output(name: str) -> bool:
    """Whether the name is a usual one for an output head or its bias."""
    return _OUTPUT.fullmatch(name) is not None


def _side_of(name: str, head: str | None) -> Side:
    """The side of a vocabulary tensor other than the input embedding. `head` is the output head's name."""
    if name == head or is_output(name):
        return "output"
    if "emb" in name or is_input(name):
        return "input"
    return "output"


def _main_matrix(tensors: Iterable[StoredTensor], what: str) -> str | None:
    """The one matrix among `tensors` that belongs to no layer or side module."""
    names = [tensor.name for tensor in tensors if len(tensor.shape) == 2 and not _AUXILIARY.search(tensor.name)]
    if len(names) > 1:
        raise _ambiguous(f"both {names[0]} and {names[1]} could be the model's {what}")
    return names[0] if names else None


def _guess_axis(tensor: StoredTensor, rows: int, config: Json) -> int | None:
    """The axis that token ids index, judged by name. None if the tensor has the vocabulary's size by coincidence."""
    axes = [axis for axis, size in enumerate(tensor.shape) if size == rows]
    named = is_input(tensor.name) or is_output(tensor.name)
    in_body = _BODY.search(tensor.name) is not None
    may_be_coincidence = _has_other_source(rows, config)
    if named and axes[0] == 0 and not (in_body and may_be_coincidence):
        return 0
    # Otherwise the name and the config must agree.
    if in_body and not named and may_be_coincidence:
        return None
    if len(axes) == 1 and not in_body and not may_be_coincidence:
        return axes[0]
    raise _ambiguous(f"{tensor.name} has shape {list(tensor.shape)}, and its {rows:,} may or may not count tokens")


def _ambiguous(cause: str) -> TokextError:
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
