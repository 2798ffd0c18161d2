"""Building transformers' models, with weights or as a skeleton, and with no more outside code than was asked for.

Left alone, transformers downloads compiled kernels and runs them: for norms, activations and Mamba layers on any GPU;
for the attention or experts that a `config.json` names; and for RWKV, GPT-Neo and several quantized formats.
"""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import torch

from tokext.artifacts import ModelRef
from tokext.checkpoint.configs import CONFIG, Json
from tokext.checkpoint.weights import Weights
from tokext.errors import TokextError, first_line
from tokext.formats import write_json

logger = logging.getLogger(__name__)

_DEQUANTIZED_METHODS = ("mxfp4", "fp8")


@contextmanager
def kernel_downloads(allowed: bool) -> Iterator[None]:
    """A context in which, unless `allowed`, transformers does without Hub kernels or raises `kernels_required`."""
    if allowed:
        yield
        return
    import kernels  # type: ignore[import-untyped]
    from transformers.integrations import hub_kernels

    def refuse(name: str, **_: Any) -> NoReturn:
        raise TokextError(
            "kernels_required",
            f"the model needs the kernel {name}, which is code on the Hub",
            "Use an unquantized checkpoint or, for scoring, set `download_kernels=true`.",
        )

    # Attention, RWKV, GPT-Neo and some quantizers ignore the variable, but all fetch by one of these two names.
    switches: list[tuple[Any, str, Any]] = [
        (os.environ, "USE_HUB_KERNELS", "NO"),
        (vars(hub_kernels), "get_kernel_hub", refuse),
        (vars(kernels), "get_kernel", refuse),
    ]
    with ExitStack() as undo:
        for scope, name, value in switches:
            if name in scope:
                undo.callback(scope.update, {name: scope[name]})
            else:
                undo.callback(scope.pop, name)
            scope[name] = value
        yield


def without_kernels(config: Any) -> Any:
    """`config`, changed to the default attention and experts if it names ones that torch doesn't have."""
    if config._attn_implementation not in (None, "eager", "sdpa"):
        config._attn_implementation = None
    if config._experts_implementation not in (None, "eager", "grouped_mm", "batched_mm"):
        config._experts_implementation = None
    return config


def load_config(auto_class: Any, model: ModelRef) -> Any:
    """The config from which `auto_class` builds `model`: transformers' own if it has the class, whatever the trust.

    A repository's own code is often older, and needs packages such as mamba-ssm.
    """
    from transformers import CONFIG_MAPPING, AutoConfig, PreTrainedConfig

    stated, _ = PreTrainedConfig.get_config_dict(model.model_id, revision=model.revision)
    kind = stated.get("model_type", "")
    is_native = kind in CONFIG_MAPPING and CONFIG_MAPPING[kind] in auto_class._model_mapping
    trust = model.trust_remote_code and not is_native
    config = AutoConfig.from_pretrained(model.model_id, revision=model.revision, trust_remote_code=trust)
    own_classes = getattr(config, "auto_map", None) or {}
    if is_native and own_classes.pop(auto_class.__name__, None):
        logger.info("Using transformers' own code for `%s`, not the code that comes with the model.", kind)
    return without_kernels(config)


def load_pretrained(auto_class: Any, model: ModelRef, download_kernels: bool = False, **options: Any) -> Any:
    """`auto_class.from_pretrained` on a folder or Hub id, with plain torch layers that gradients can pass through.

    `download_kernels` only lets a quantized model fetch what it can't run without. Without it, MXFP4 and FP8 are
    dequantized in memory.
    """
    with kernel_downloads(download_kernels):
        config = load_config(auto_class, model)
        quantization = getattr(config, "quantization_config", None) or {}
        if not download_kernels and quantization.get("quant_method") in _DEQUANTIZED_METHODS:
            quantization["dequantize"] = True
        return auto_class.from_pretrained(
            model.model_id,
            revision=model.revision,
            trust_remote_code=model.trust_remote_code,
            config=config,
            use_kernels=False,
            **options,
        )


@dataclass(frozen=True)
class Skeleton:
    """A transformers model on the meta device: its tensors' names, shapes and sharing, with no values."""

    model: Any

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        """The parameters and buffers by runtime name. Tied names have the same object."""
        return dict(self.model.state_dict(keep_vars=True))

    @property
    def input_name(self) -> str:
        return self._weight_name(self.model.get_input_embeddings())

    @property
    def output_name(self) -> str:
        return self._weight_name(self.model.get_output_embeddings())

    @property
    def tied(self) -> bool:
        """Whether the architecture, under this config, makes the embedding and the head one parameter."""
        return self.model.get_input_embeddings().weight is self.model.get_output_embeddings().weight

    def stored_names(self, name: str, tensor: torch.Tensor) -> list[str]:
        """What a checkpoint may call the tensor, starting with what `save_pretrained` calls it."""
        from transformers.core_model_loading import revert_weight_conversion

        names = [*revert_weight_conversion(self.model, {name: tensor}), name]
        return [*names, *(name.removeprefix(f"{self.model.base_model_prefix}.") for name in names)]

    def name_in(self, weights: Weights, name: str) -> str | None:
        """The name under which `weights` stores the tensor `name`, or None if it doesn't."""
        for stored in self.stored_names(name, self.tensors[name]):
            if stored in weights.tensors:
                return stored
        return None

    def rebuilt(self, config: Json) -> "Skeleton":
        """The same architecture under another `config.json`."""
        with tempfile.TemporaryDirectory() as scratch, _never_run():
            write_json(Path(scratch) / CONFIG, config)
            loaded = without_kernels(type(self.model.config).from_pretrained(scratch))
            return Skeleton(type(self.model)._from_config(loaded))

    def _weight_name(self, module: torch.nn.Module) -> str:
        return next(f"{name}.weight" for name, candidate in self.model.named_modules() if candidate is module)


def build_skeleton(folder: Path, trust_remote_code: bool) -> Skeleton | None:
    """The skeleton for `folder`'s config, or None if it can't be built here. transformers' own code comes first."""
    problem = ""
    for trust in sorted({False, trust_remote_code}):
        try:
            with _never_run():
                skeleton = Skeleton(_build(folder, trust))
            if skeleton.input_name != skeleton.output_name:
                return skeleton
        except Exception as error:  # a model's own code can raise anything
            problem = first_line(error)
    logger.warning("Telling tensors by name and shape, as the architecture can't be built here: %s", problem)
    return None


def _build(folder: Path, trust_remote_code: bool) -> Any:
    import transformers

    config = without_kernels(transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code))
    architecture = (config.architectures or [""])[0]
    # The causal class of a multimodal model may be its text part alone, under other names.
    if architecture.endswith("ForConditionalGeneration") and not trust_remote_code:
        return getattr(transformers, architecture)._from_config(config)
    return transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=trust_remote_code)


@contextmanager
def _never_run() -> Iterator[None]:
    """A context for building a model that never runs: on the meta device, with no kernels and no warnings of them."""
    from transformers.utils import logging as hf_logging

    level = hf_logging.get_verbosity()
    hf_logging.set_verbosity_error()
    try:
        with kernel_downloads(allowed=False), torch.device("meta"):
            yield
    finally:
        hf_logging.set_verbosity(level)
