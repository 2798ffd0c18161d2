"""The engine's entry point: it reads the text, places and loads the model, and runs the fit."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch

from tokext.artifacts import ModelRef
from tokext.config.corpus import CorpusConfig
from tokext.config.engines import CalibratedOptions
from tokext.corpus.holdout import sample_training_text
from tokext.errors import TokextError
from tokext.inference.loading import check_model
from tokext.inference.placement import choose_placement, tensor_cores
from tokext.stages.init_embeddings.calibrated.fit import STEP_TOKENS, TARGET_WINDOW, FitTexts, RowFit
from tokext.stages.init_embeddings.calibrated.frozen import FrozenModel, cannot_calibrate
from tokext.stages.init_embeddings.calibrated.memory import FitSize, place_fit
from tokext.stages.init_embeddings.calibrated.text import Encoded, TokenStream
from tokext.stages.init_embeddings.context import InitContext, TokenMatrix
from tokext.tokenizer.chunking import raw_encoder

# Shorter than the target's, since new tokens leak into other languages most where there is little context.
_RETENTION_WINDOW = 64
# Characters to tokenize for each token of the budget. The target's surplus only lends labels.
_TARGET_CHARS, _RETENTION_CHARS = 100, 10
_MOST_CHARS = 50_000_000
_FEWEST_DOCS = 5
_HELD_OUT_EVERY = 10
_HELD_OUT_DOCS = 100
_TEST_IDS = 8


class Calibrated:
    """The engine that fits the new rows by next-token loss against the frozen model."""

    def __init__(self, options: CalibratedOptions, context: InitContext) -> None:
        assert options.corpus and options.retention_corpus  # the config has checked
        layout = context.model.layout
        random = np.random.default_rng(options.seed)
        placement = choose_placement(options.device, options.dtype)
        bias = _new_bias(context)
        source = ModelRef(str(context.model.folder), None, context.trust_remote_code)
        checked = check_model(source, context.base_tokenizer)
        new_rows = len(context.plan.new_ids)
        tokens, scale = options.budget(new_rows, placement.on_cuda)
        inputs = context.matrix(layout.input, "input")
        outputs = context.matrix(layout.output, "output")
        window = min(TARGET_WINDOW, checked.context or TARGET_WINDOW)
        kept = {key: corpus for key, corpus in options.corpora.items() if "retention" in key.partition(".")[0]}
        size = FitSize(layout.rows, new_rows, outputs.width, context.tied, window, scale * STEP_TOKENS, len(kept))
        plan, placement = place_fit(checked.source, placement, size)

        def stream(corpora: Sequence[Encoded], window: int) -> TokenStream:
            start_id = context.plan.survivors[checked.start_id]
            return TokenStream(corpora, start_id, min(window, checked.context or window), random)

        targets = {key: corpus for key, corpus in options.corpora.items() if key not in kept}
        chars = min(tokens * _TARGET_CHARS, _MOST_CHARS) // len(targets)
        splits = [_target_text(context, key, corpus, chars) for key, corpus in targets.items()]
        target, held_out = zip(*splits, strict=True)
        chars = min(tokens * _RETENTION_CHARS, _MOST_CHARS // len(kept))
        retention = [_encoded(context, key, corpus, chars) for key, corpus in kept.items()]
        texts = FitTexts(
            stream(target, TARGET_WINDOW), stream(held_out, TARGET_WINDOW), stream(retention, _RETENTION_WINDOW)
        )
        counts = torch.from_numpy(texts.target.counts(context.plan.vocab_size)[context.plan.new_ids]).float()

        test_ids = context.trained[-_TEST_IDS:]
        matrices = (None if context.tied else inputs, outputs)
        try:
            stored = inputs.rows, outputs.rows
            model = FrozenModel(checked.load(placement), context.plan, test_ids, stored, bias, placement.first_device)
            if plan.recompute:
                model.recompute_activations()
            precision = tensor_cores() if placement.dtype == "bfloat16" else nullcontext()
            with torch.enable_grad(), precision:
                fitted = RowFit(model, texts, matrices, context.pieces, counts, tokens, plan.step_tokens, random).run()
        except torch.OutOfMemoryError:
            raise TokextError(
                "oom_during_init", f"the fit ran out of memory, on a plan of {plan}", "Make more GPUs visible."
            ) from None
        self._rows = dict(zip(("input", "output"), fitted, strict=True))
        del model
        placement.release()

    def new_rows(self, matrix: TokenMatrix) -> torch.Tensor:
        rows = self._rows[matrix.side]
        if matrix.width == 1:  # the head's bias
            return matrix.mean.expand(len(rows), 1)
        return rows


def _new_bias(context: InitContext) -> float:
    """The head's mean bias, which every new token gets. Any other table would have to be fitted too."""
    layout = context.model.layout
    bias = 0.0
    for name, tensor in layout.tensors.items():
        if name in (layout.input, layout.output) or tensor.shared:
            continue
        if name != layout.output.removesuffix("weight") + "bias" and not name.endswith("lm_head.bias"):
            raise cannot_calibrate(f"only the embedding and the head can be fitted, but token ids also index {name}")
        bias = float(context.matrix(name, "output").mean)
    return bias


def _encoded(context: InitContext, key: str, corpus: CorpusConfig, chars: int) -> list[list[int]]:
    """A sample of about `chars` characters of the corpus, as the extended tokenizer's ids."""
    longest = max(chars // _FEWEST_DOCS, 1)  # so that one book can't fill the sample
    parts = (text[at : at + longest] for text in context.documents(corpus) for at in range(0, len(text), longest))
    texts = sample_training_text(parts, (), chars)
    encode = raw_encoder(context.extended_tokenizer)
    documents = [ids for start in range(0, len(texts), 1000) for ids in encode(texts[start : start + 1000]) if ids]
    if not documents:
        raise TokextError("empty_corpus", f"`calibrated.{key}` gives no tokens", "Check the corpus and its filters.")
    return documents


def _target_text(context: InitContext, key: str, corpus: CorpusConfig, chars: int) -> tuple[Encoded, Encoded]:
    """The training and the held-out documents. Whole ones are held out, so that none lends its labels to itself."""
    documents = _encoded(context, key, corpus, chars)  # in the order of a hash
    if len(documents) < 2:
        raise TokextError(
            "empty_holdout", f"`calibrated.{key}` has too few documents to hold one out", "Give two or more."
        )
    held = min(max(len(documents) // _HELD_OUT_EVERY, 1), _HELD_OUT_DOCS)
    new_ids = set(context.plan.new_ids)
    if all(new_ids.isdisjoint(ids) for ids in documents[held:]):
        raise TokextError(
            "no_new_tokens", f"no new token occurs in `calibrated.{key}`", "Give text in a target language."
        )
    return documents[held:], documents[:held]
