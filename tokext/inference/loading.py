"""Checking a checkpoint without loading it, and loading it."""

import copy
import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from safetensors import safe_open
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

from tokext.artifacts import ModelRef
from tokext.checkpoint.pretrained import load_config, load_pretrained
from tokext.errors import TokextError, first_line
from tokext.inference.footprint import auto_class_of, context_of
from tokext.inference.placement import Placement
from tokext.storage.hub import fetch_model, local_folder, remedy_for
from tokext.storage.weight_files import missing_weights, weight_files
from tokext.tokenizer.load import LoadedTokenizer

logger = logging.getLogger(__name__)

# The most that a later token may move earlier logits, as a share of how it moves its own. It allows for rounding.
_LEAK_TOLERANCE = 0.05


@dataclass(frozen=True)
class CheckedModel:
    """A causal language model whose files are whole and fit its tokenizer, and whose weights are not yet loaded."""

    model_id: str
    tokenizer: LoadedTokenizer
    start_id: int
    """The token from which a document's first token is predicted."""
    context: int | None
    """The most tokens that it reads at once, if its config says."""
    source: ModelRef
    """A local folder, or a Hub id with its commit."""
    auto_class: Any = AutoModelForCausalLM
    """The class that loads it. A vision-language model is loaded whole, and is given only text."""

    def load(self, placement: Placement, download_kernels: bool = False, name: str | None = None) -> Any:
        """The model in evaluation mode. Downloaded kernels are for inference: take no gradients through them.

        `name` is what the log calls it, since its folder may be a temporary one.
        """
        logger.info("Loading %s in %s on %s.", name or self.model_id, placement.dtype, placement.device)
        with _load_errors(self.model_id):
            model, report = load_pretrained(
                self.auto_class,
                self.source,
                download_kernels,
                dtype=getattr(torch, placement.dtype),
                device_map=placement.device_map,
                max_memory=placement.free_gpu_memory(),  # without the CPU's, so that no time goes on filling that
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # so that they are reported below, by name
            )
        if "disk" in getattr(model, "hf_device_map", {}).values():
            raise _offload_refused(self.model_id)
        # transformers fills both kinds with random values, and only logs it.
        missing = sorted(report["missing_keys"])
        if missing:
            raise TokextError(
                "missing_weights",
                f"{self.model_id} lacks {len(missing)} of the model's tensors, such as {missing[0]}",
                "Use a whole checkpoint of a causal language model.",
            )
        mismatched = sorted(report["mismatched_keys"])
        if mismatched:
            name, stored, expected = mismatched[0]
            raise TokextError(
                "weight_shape_mismatch",
                f"{name} in {self.model_id} has shape {tuple(stored)}, but its config.json implies {tuple(expected)}",
                "Restore the config.json that goes with these weights.",
            )
        if self.auto_class is not AutoModelForCausalLM:
            _check_causal(self.model_id, model)
        if download_kernels:
            try:
                model.set_use_kernels(True)
            except Exception as error:  # a kernel's own code can raise anything
                raise TokextError(
                    "kernels_unavailable",
                    f"the kernels for {self.model_id} can't be loaded from the Hub ({first_line(error)})",
                    "Leave `download_kernels` unset.",
                ) from None
        return model.eval()


def check_model(model: ModelRef, tokenizer: LoadedTokenizer) -> CheckedModel:
    """The model, downloaded if need be, and checked as far as that is possible without loading its weights."""
    model_id = model.model_id
    folder = fetch_model(model)
    files = weight_files(folder)
    if not files:
        raise missing_weights(model_id)
    source = model.at(folder) if local_folder(model) else replace(model, revision=folder.name)
    with _load_errors(model_id):
        for file in files:
            if not (folder / file).exists():
                raise TokextError("missing_weights", f"{model_id} lacks {file}", "Copy the whole checkpoint.")
            if file.endswith(".safetensors"):
                safe_open(folder / file, "pt")  # refuses a file that is cut short
        config = load_config(AutoModelForCausalLM, source)
    ids = max(tokenizer.hf.get_vocab().values()) + 1
    start_id = _start_id(model_id, tokenizer)
    rows = getattr(config.get_text_config(), "vocab_size", ids)
    if rows < ids:
        tokenizer = _without_rowless_specials(tokenizer, rows)
        if max(start_id, *tokenizer.hf.get_vocab().values()) >= rows:
            raise TokextError(
                "row_count_mismatch",
                f"{model_id} has {rows} embedding rows, but its tokenizer has {ids} ids",
                "Resize the model with `tokext init_embeddings`.",
            )
    return CheckedModel(model_id, tokenizer, start_id, context_of(config), source, auto_class_of(config))


@torch.no_grad()
def with_finite_logits(model: Any) -> Any:
    """The loaded model, unless it predicts NaN, which would otherwise surface as some later step's fault."""
    ids = torch.arange(1, 5, device=model.device)[None]
    if model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)[0].isnan().any():
        raise TokextError("non_finite_loss", "the model predicts NaN before any training", "Check its weights.")
    return model


def _without_rowless_specials(tokenizer: LoadedTokenizer, rows: int) -> LoadedTokenizer:
    """A copy that reads the special tokens from id `rows` on, such as Gemma 3's image token, as ordinary text."""
    if not hasattr(tokenizer.hf, "backend_tokenizer"):
        return tokenizer
    hf = copy.copy(tokenizer.hf)
    spec = json.loads(tokenizer.hf.backend_tokenizer.to_str())
    spec["added_tokens"] = [entry for entry in spec["added_tokens"] if entry["id"] < rows or not entry["special"]]
    hf._tokenizer = Tokenizer.from_str(json.dumps(spec))
    hf._tokenizer.encode_special_tokens = tokenizer.hf.backend_tokenizer.encode_special_tokens
    return replace(tokenizer, hf=hf)


@torch.no_grad()
def _check_causal(model_id: str, model: Any) -> None:
    """Refuse a model that reads a prompt in both directions: it would see each token that it is asked to predict."""
    rows = len(model.get_input_embeddings().weight)

    def logits_with(second_id: int) -> Any:
        ids = torch.tensor([[rows // 2, second_id]], device=model.device)
        return model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)[0][0].float()

    with _load_errors(model_id):
        change = logits_with(rows // 3) - logits_with(rows // 4)
    earlier, own = change.nan_to_num(0).norm(dim=1)
    if earlier > _LEAK_TOLERANCE * own:
        raise TokextError(
            "unsupported_model",
            f"{model_id} lets a token of plain text see those after it",
            "Use the causal language model that it was built from.",
        )


def _start_id(model_id: str, tokenizer: LoadedTokenizer) -> int:
    for id_ in (tokenizer.hf.bos_token_id, tokenizer.hf.eos_token_id):
        if id_ is not None:
            return int(id_)
    raise TokextError(
        "missing_start_token",
        f"the tokenizer of {model_id} has no BOS or EOS token to predict a document's first token from",
        "Set `bos_token` or `eos_token` in its tokenizer_config.json.",
    )


def _offload_refused(model_id: str) -> TokextError:
    return TokextError(
        "offload_refused",
        f"{model_id} doesn't fit in the GPUs' free memory, and would crawl if part of it were offloaded",
        "Make more GPUs visible, or set `device=cpu`. For scoring, `dtype=bfloat16` takes half of float32's memory.",
    )


@contextmanager
def _load_errors(model_id: str) -> Iterator[None]:
    try:
        yield
    except TokextError:
        raise
    except (torch.OutOfMemoryError, MemoryError):
        raise TokextError(
            "oom_during_scoring",
            f"{model_id} doesn't fit in memory",
            "Use `device=cuda` with more GPUs visible or, for scoring, `dtype=bfloat16`.",
        ) from None
    except Exception as error:  # safetensors and remote code raise types of their own
        if re.search("offload_folder|offload_dir|disk_offload", str(error)):  # what can't be offloaded in place
            raise _offload_refused(model_id) from None
        raise TokextError(
            "unreadable_model",
            f"transformers can't load {model_id} ({first_line(error)})",
            remedy_for(error, "Check that it is a causal language model, and that its files are whole."),
        ) from None
