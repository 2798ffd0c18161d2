"""Making a `Measurement`, first of a tokenizer and then of its model, and estimating what a vocabulary costs."""

import time
from collections.abc import Sequence

import numpy as np

from tokext.artifacts import Documents, ModelRef, ModelSize, Price
from tokext.checkpoint.dtypes import BYTES_PER_VALUE
from tokext.checkpoint.row_plan import padded
from tokext.config.eval_init import PASSAGE_BYTES, ScoringOptions
from tokext.config.init_embeddings import InitOptions
from tokext.errors import TokextError
from tokext.measurements import EvalSet, Measurement, TokenCounts
from tokext.stages.evaluate import headline_metric
from tokext.tokenizer.as_written import load_as_written
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.comparison import encode
from tokext.tokenizer.usage import ChunkedDocuments, describe_use


class TokenMeter:
    """Counts the tokens of any number of tokenizers on the same texts, which it cuts into chunks only once."""

    def __init__(self, texts: EvalSet) -> None:
        self._chunked = {key: ChunkedDocuments(text.documents) for key, text in texts.texts.items()}
        self._words = {key: [len(each.split()) for each in text.documents] for key, text in texts.texts.items()}
        self._first = next(iter(texts.texts))
        for key, words in self._words.items():
            if not any(words):
                raise TokextError("empty_corpus", f"the {key} text holds no words", "Check the corpus and its filters.")

    def measure(
        self,
        bpe: Bpe,
        label: str,
        model_id: str,
        *,
        new_ids: Sequence[int] = (),
        fix_mistral_regex: bool = False,
        keep_first_space: bool = False,
    ) -> Measurement:
        """The measurement of a tokenizer with these `new_ids`, in the order in which they were learned.

        Some tokenizers put a space before a document, but not before one that opens with an atomic token. With
        `keep_first_space` it is counted all the same, since leaving it out saves nothing in running text.
        """
        counts, uses = {}, {}
        later_half = list(new_ids[(len(new_ids) + 1) // 2 :])
        needs_space = keep_first_space and len({tuple(ids) for ids in encode(bpe.backend, ["1", " 1"])}) == 1
        for key, chunked in self._chunked.items():
            started = time.perf_counter()
            spaced = [
                document if document[:1].isspace() else f" {document}" for document in chunked.texts if needs_space
            ]
            counted = (ChunkedDocuments(spaced) if needs_space else chunked).count(bpe)
            uses[key] = counted.by_id
            counts[key] = TokenCounts(
                tokens=counted.by_document.tolist(),
                words=self._words[key],
                chars=[len(document) for document in chunked.texts],
                distinct_tokens=int(np.count_nonzero(counted.by_id)),
                seconds=round(time.perf_counter() - started, 3),
                later_half_uses=int(counted.by_id[later_half].sum()) if new_ids else None,
            )
        documents = self._chunked[self._first].texts
        return Measurement(
            label=label,
            model_id=model_id,
            vocab_size=len(bpe),
            fix_mistral_regex=fix_mistral_regex,
            headline_metric=headline_metric(documents),
            counts=counts,
            use=describe_use(bpe, documents, uses[self._first] if new_ids else None, new_ids),
        )


def count_tokens(model: ModelRef, label: str, texts: EvalSet, new_ids: Sequence[int] = ()) -> Measurement:
    """The measurement of a model's tokenizer, with these `new_ids`."""
    loaded = load_as_written(model)
    return TokenMeter(texts).measure(
        loaded.bpe, label, model.model_id, new_ids=new_ids, fix_mistral_regex=loaded.fix_mistral_regex
    )


def with_scores(
    counted: Measurement, model: ModelRef, texts: EvalSet, options: ScoringOptions, probe_text: Documents | None = None
) -> Measurement:
    """`counted` with the model's loss on each text. The model is loaded once."""
    from tokext.stages.eval_init import score_model  # imports torch, which counting needn't

    scores = score_model(model, counted.label, texts.scored, at_equal_context(options), probe_text)
    return counted.model_copy(update={"scores": scores})


def at_equal_context(options: ScoringOptions) -> ScoringOptions:
    """The options with passages, which give two tokenizers the same context, unless the user has set their size."""
    if options.passage_bytes is not None:
        return options
    # A token holds at least a byte, so such a passage fits in one window.
    return options.model_copy(update={"passage_bytes": min(PASSAGE_BYTES, options.max_length)})


def estimate_price(
    size: ModelSize | None, vocab_size: int, token_reduction: float, options: InitOptions
) -> Price | None:
    """The added parameters, bytes and estimated decoding speed of a vocabulary. None if the size is unknown.

    Decoding one token reads each active weight once, so its time is taken as proportional to the body plus the head.
    The input table is only looked up. Attention's cost, which also falls with shorter text, is left out.
    """
    if size is None:
        return None
    rows = padded(vocab_size, options.pad_to_multiple_of)
    added = (rows - size.rows) * size.row_parameters + (rows * size.width if size.tied and options.untie else 0)
    step_speed = (size.body_parameters + size.rows * size.width) / (size.body_parameters + rows * size.width)
    return Price(
        added_parameters=added,
        parameter_growth=added / size.parameters,
        added_bytes=added * BYTES_PER_VALUE.get(options.dtype, size.bytes_per_parameter),
        estimated_speedup=step_speed / (1 - token_reduction),
        estimated_other_speedup=step_speed,
    )
