"""Building transformers' models with no more outside code than was asked for.

Left alone, transformers downloads compiled kernels and runs them: for norms, activations and Mamba layers on any GPU;
for the attention or experts that a `config.json` names; and for RWKV, GPT-Neo and several quantized formats.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NoReturn

from tokext.artifacts import ModelRef
from tokext.errors import TokextError

logger = logging.getLogger(__name__)

_DEQUANTIZED_METHODS = ("mxfp4", "fp8")


@contextmanager
def kernel_downloads(allowed: bool) -> Iterator[None]:
    """A context in which, unless `allowed`, transformers does without Hub kernels or raises `kernels_required`."""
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
        for scope, name, value in [] if allowed else switches:
            undo.callback(partial(scope.update, {name: scope[name]}) if name in scope else partial(scope.pop, name))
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

    kind = PreTrainedConfig.get_config_dict(model.model_id, revision=model.revision)[0].get("model_type", "")
    is_native = kind in CONFIG_MAPPING and CONFIG_MAPPING[kind] in auto_class._model_mapping
    trust = model.trust_remote_code and not is_native
    config = AutoConfig.from_pretrained(model.model_id, revision=model.revision, trust_remote_code=trust)
    if is_native and (getattr(config, "auto_map", None) or {}).pop(auto_class.__name__, None):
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
