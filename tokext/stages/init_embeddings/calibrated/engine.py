"""Gathering what the fit needs: the text, the model and its rows."""

from collections.abc import Sequence

import numpy as np
import torch

from tokext.artifacts import ModelRef
from tokext.config.corpus import CorpusConfig
from tokext.config.engines import CalibratedOptions
from tokext.corpus.holdout import sample_training_text
from tokext.errors import TokextError
from tokext.inference.loading import check_model
from tokext.inference.placement import choose_placement
from tokext.stages.init_embeddings.calibrated.fit import FitTexts, RowFit
from tokext.stages.init_embeddings.calibrated.frozen import FrozenModel, cannot_calibrate
from tokext.stages.init_embeddings.calibrated.text import TokenStream
from tokext.stages.init_embeddings.context import InitContext
from tokext.stages.init_embeddings.matrix import TokenMatrix
from tokext.tokenizer.chunking import raw_encoder

_TARGET_WINDOW = 256
# Shorter, since new tokens leak into other languages most where there is little context.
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
        layout, random = context.model.layout, np.random.default_rng(options.seed)
        placement = choose_placement(options.device)
        bias = _new_bias(context)
        checked = check_model(
            ModelRef(str(context.model.folder), None, context.trust_remote_code), context.base_tokenizer
        )
        tokens = options.budget(len(context.plan.new_ids))

        def stream(documents: Sequence[list[int]], window: int) -> TokenStream:
            start_id = context.plan.survivors[checked.start_id]
            return TokenStream(documents, start_id, min(window, checked.context or window), random)

        target, held_out = _split(_encoded(context, options.corpus, "corpus", tokens * _TARGET_CHARS))
        retention = _encoded(context, options.retention_corpus, "retention_corpus", tokens * _RETENTION_CHARS)
        texts = FitTexts(
            stream(target, _TARGET_WINDOW), stream(held_out, _TARGET_WINDOW), stream(retention, _RETENTION_WINDOW)
        )
        counts = np.bincount(texts.target.ids, minlength=context.plan.vocab_size)[context.plan.new_ids]
        if not counts.any():
            raise TokextError(
                "no_new_tokens", "no new token occurs in `calibrated.corpus`", "Give text in the target language."
            )

        inputs, outputs = context.matrix(layout.input, "input"), context.matrix(layout.output, "output")
        test_ids = context.trained[-_TEST_IDS:]
        model = FrozenModel(checked.load(placement), context.plan, test_ids, (inputs.rows, outputs.rows), bias)
        matrices = (None if context.tied else inputs, outputs)
        try:
            with torch.enable_grad():
                fitted = RowFit(
                    model, texts, matrices, context.pieces, torch.from_numpy(counts).float(), tokens, random
                ).run()
        except torch.OutOfMemoryError:
            raise TokextError(
                "oom_during_init", "the fit doesn't find room beside the model", "Make more GPUs visible."
            ) from None
        self._rows = dict(zip(("input", "output"), fitted, strict=True))
        del model
        placement.release()

    def new_rows(self, matrix: TokenMatrix) -> torch.Tensor:
        rows = self._rows[matrix.side]
        return matrix.mean.expand(len(rows), 1) if matrix.width == 1 else rows


def _new_bias(context: InitContext) -> float:
    """The head's mean bias, which every new token gets. Any other table would have to be fitted too."""
    layout, bias = context.model.layout, 0.0
    for name, tensor in layout.tensors.items():
        if name in (layout.input, layout.output) or tensor.shared:
            continue
        if name != layout.output.removesuffix("weight") + "bias" and not name.endswith("lm_head.bias"):
            raise cannot_calibrate(f"only the embedding and the head can be fitted, but token ids also index {name}")
        bias = float(context.matrix(name, "output").mean)
    return bias


def _encoded(context: InitContext, corpus: CorpusConfig, key: str, chars: int) -> list[list[int]]:
    chars = min(chars, _MOST_CHARS)
    # One book must not fill the sample.
    longest = chars // _FEWEST_DOCS
    parts = (text[at : at + longest] for text in context.documents(corpus) for at in range(0, len(text), longest))
    texts = sample_training_text(parts, (), chars)
    encode = raw_encoder(context.extended_tokenizer)
    documents = [ids for start in range(0, len(texts), 1000) for ids in encode(texts[start : start + 1000]) if ids]
    if not documents:
        raise TokextError("empty_corpus", f"`calibrated.{key}` gives no tokens", "Check the corpus and its filters.")
    return documents


def _split(documents: list[list[int]]) -> tuple[list[list[int]], list[list[int]]]:
    """Whole documents are held out, so that none lends its labels to itself. They come in the order of a hash."""
    if len(documents) < 2:
        raise TokextError(
            "empty_holdout", "`calibrated.corpus` has too few documents to hold one out", "Give two or more."
        )
    held = min(max(len(documents) // _HELD_OUT_EVERY, 1), _HELD_OUT_DOCS)
    return documents[held:], documents[:held]
