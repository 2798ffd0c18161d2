"""Which of a checkpoint's tensors are indexed by token id, and whether its embeddings are tied.

The architecture is asked first: it is built with two vocabulary sizes, and the tensors that change shape follow the
vocabulary. Names decide only for tensors that it doesn't know, such as MTP heads or those of untrusted code.
"""

from dataclasses import dataclass, replace
from typing import Literal

from tokext.checkpoint import names
from tokext.checkpoint.configs import Json, edited, entries, size_keys
from tokext.checkpoint.row_plan import row_count_mismatch
from tokext.checkpoint.skeleton import Skeleton
from tokext.checkpoint.weights import Weights
from tokext.errors import TokextError

Side = Literal["input", "output"]
TIE_KEY = "tie_word_embeddings"
_EXTRA_ROWS = 1024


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
    # Of two tied names, either may be the one that was stored.
    input_ = input_ or (output if says_tied and skeleton else None)
    if input_ is None:
        raise _missing("input embedding")
    rows = weights.tensors[input_].shape[0]
    if rows not in size_keys(config).values():
        if skeleton and len(skeleton.tensors[skeleton.input_name]) == rows:
            raise reserved_ids(f"the architecture gives {input_} more rows than the vocabulary has ids")
        raise row_count_mismatch(f"{input_} has {rows:,} rows, which is not the vocabulary size in config.json")

    known = _known_axes(weights, stated, config, skeleton, rows) if skeleton else {}
    tensors = {input_: VocabularyTensor(input_, 0, "input")}
    for name, stored in weights.tensors.items():
        if name != input_ and rows in stored.shape:
            axis = known[name] if name in known else names.vocabulary_axis(stored, rows, config)
            if axis is not None:
                reads = name != output and not names.is_output(name) and ("emb" in name or names.is_input(name))
                tensors[name] = VocabularyTensor(name, axis, "input" if reads else "output")

    heads = (weights.tensors[name] for name, tensor in tensors.items() if tensor.side == "output")
    output = output or (None if input_ in known else names.main_matrix(heads, "output head"))
    may_be_tied = says_tied is not False
    if output is None and not may_be_tied:
        raise _missing("output head")
    output = output or input_
    if output not in tensors:
        raise row_count_mismatch(f"{output} doesn't have the {rows:,} rows of {input_}")
    shared = [name for name in tensors if may_be_tied and (name == input_ or weights.same_values(name, input_))]
    if tied := output in shared:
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
    input_ = output = None
    if skeleton:
        tensors = skeleton.tensors
        input_, output = (
            next((stored for stored in skeleton.stored_names(name, tensors[name]) if stored in weights.tensors), None)
            for name in (skeleton.input_name, skeleton.output_name)
        )
    if input_:
        return input_, output
    stored = weights.tensors.values()
    return (
        names.main_matrix((tensor for tensor in stored if names.is_input(tensor.name)), "input embedding"),
        output or names.main_matrix((tensor for tensor in stored if names.is_output(tensor.name)), "output head"),
    )


def _says_tied(config: Json, skeleton: Skeleton | None) -> bool | None:
    """The class's answer, which includes its default; else the outermost flag; None with neither."""
    if skeleton:
        return skeleton.tied
    flags = {path: value for path, value in entries(config) if path[-1] == TIE_KEY}
    return bool(flags[min(flags, key=len)]) if flags else None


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
