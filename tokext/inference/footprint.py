"""What a model will take in memory, worked out from its config before any weight is read."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils.checkpoint import checkpoint
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.modeling_layers import GradientCheckpointingLayer

from tokext.artifacts import ModelRef
from tokext.checkpoint.pretrained import kernel_downloads, load_config
from tokext.errors import first_line
from tokext.storage.hub import local_folder, resolve_commit
from tokext.storage.urls import redact

logger = logging.getLogger(__name__)

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length", "seq_length", "n_ctx")
# For what the allocator can't reuse, and the libraries' workspaces.
_HEADROOM, _WORKSPACE = 1.1, 2**29


@dataclass(frozen=True)
class MemoryNeed:
    """The free bytes that a step needs over all its GPUs: to run at all, and to run at full speed."""

    least: float
    fastest: float

    def __str__(self) -> str:
        least, fastest = gib(self.least), gib(self.fastest)
        if least == fastest:
            return f"about {least}"
        return f"at least {least}, and {fastest} at full speed"


@dataclass(frozen=True)
class Activations:
    """The bytes that a forward pass keeps for the backward pass, for each token."""

    total: float
    largest_layer: float
    layers: int


def gib(size: float) -> str:
    """Bytes as text, in the unit of `nvidia-smi`."""
    return f"{size / 2**30:,.1f} GiB"


def with_headroom(size: float) -> int:
    """The bytes to keep free for short-lived tensors of `size` bytes."""
    return int(size * _HEADROOM + _WORKSPACE)


def auto_class_of(config: Any) -> Any:
    """The class that loads a model with this config. Most vision-language models have no causal class."""
    is_causal = type(config) in AutoModelForCausalLM._model_mapping
    reads_images = type(config) in AutoModelForImageTextToText._model_mapping and not config.is_encoder_decoder
    has_own_code = AutoModelForCausalLM.__name__ in (getattr(config, "auto_map", None) or {})
    if reads_images and not is_causal and not has_own_code:
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def context_of(config: Any) -> int | None:
    """The most tokens that the model reads at once, if its config says."""
    for key in _CONTEXT_KEYS:
        size = getattr(config.get_text_config(), key, None)
        if isinstance(size, int):
            return size if size > 0 else None
    return None


def weight_bytes(model: Any) -> int:
    """The size of an `empty_model` once it is loaded; 0 for a quantized one, where only loading can tell."""
    if getattr(model.config, "quantization_config", None):
        return 0
    return sum(parameter.nbytes for parameter in model.parameters())


def empty_model(source: ModelRef, dtype: str) -> Any:
    """The model with shapes but no values. None if transformers can't build it, for which loading gives the reason."""
    folder = local_folder(source)
    located = source.at(folder) if folder else replace(source, revision=resolve_commit(source))
    try:
        config = load_config(AutoModelForCausalLM, located)
        with kernel_downloads(False), torch.device("meta"):
            options = {"dtype": getattr(torch, dtype), "trust_remote_code": source.trust_remote_code}
            return auto_class_of(config).from_config(config, **options).eval()
    except Exception as error:  # a model's own code can raise anything
        logger.warning("The memory that %s needs can't be planned (%s).", redact(source.model_id), first_line(error))
        return None


def layers_of(model: Any) -> list[Any]:
    """The blocks whose activations can be recomputed."""
    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def recompute_in(layers: list[Any]) -> None:
    """Make the layers keep only their input for the backward pass. transformers' switch would also turn dropout on."""
    for layer in layers:
        layer.forward = partial(checkpoint, layer.forward, use_reentrant=False, preserve_rng_state=False)


def trace_activations(model: Any, window: int, frozen: bool = True) -> Activations | None:
    """What autograd saves in a pass of an `empty_model` over tensors without values. None if the pass needs values."""
    saved: dict[int, Tensor] = {}
    marks: list[int] = []  # the bytes saved by the end of each layer

    def total() -> int:
        return sum(tensor.untyped_storage().nbytes() for tensor in saved.values())

    def note(tensor: Tensor) -> None:
        storage = tensor.untyped_storage()._cdata
        if storage not in weights:
            saved[storage] = tensor

    for layer in layers_of(model):
        layer.register_forward_hook(lambda *_: marks.append(total()))
    model.get_input_embeddings().register_forward_hook(lambda _, __, output: output.requires_grad_())
    try:
        with FakeTensorMode(allow_non_fake_inputs=True), torch.enable_grad():
            named = [*model.named_parameters(), *model.named_buffers()]
            tensors = {
                name: torch.empty(each.shape, dtype=each.dtype, requires_grad=each.requires_grad and not frozen)
                for name, each in named
            }
            weights = {tensor.untyped_storage()._cdata for tensor in tensors.values()}
            inputs = {"input_ids": torch.zeros(1, window, dtype=torch.long), "use_cache": False}
            with torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)):
                torch.func.functional_call(model, tensors, kwargs=inputs)
    except Exception as error:  # such as routing that branches on values
        logger.warning("The activations of %s can't be planned (%s).", type(model).__name__, first_line(error))
        return None
    largest = max((after - before for before, after in zip([0, *marks], marks, strict=False)), default=total())
    return Activations(total() / window, largest / window, len(marks))
