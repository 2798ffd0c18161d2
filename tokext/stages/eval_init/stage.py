"""The stage itself: check everything, then score one model at a time."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tokext.artifacts import BpbReport, BpbResult, Documents, ModelRef, ProbePoint
from tokext.checkpoint.pretrained import kernel_downloads
from tokext.config.corpus import SCORING_DOC_CAP
from tokext.config.eval_init import ALL, EvalInitConfig, ScoringOptions
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError
from tokext.inference.loading import CheckedModel, check_model
from tokext.inference.logits import SlicedLoss
from tokext.inference.placement import Placement, choose_placement
from tokext.stages.eval_init.probe import sample_probe_text, train
from tokext.stages.eval_init.scoring import summarize, total_nats
from tokext.stages.eval_init.windows import EncodedText, encode_text
from tokext.storage.staging import check_report_path, write_report
from tokext.storage.urls import redact_values
from tokext.tokenizer.as_written import load_as_written
from tokext.tokenizer.chunking import raw_encoder
from tokext.tokenizer.load import LoadedTokenizer

logger = logging.getLogger(__name__)

REFERENCE_LABEL = "base_model (reference)"


def eval_init(config: EvalInitConfig) -> BpbReport:
    """Score each model on the same text, and write the report to `config.output_json` if that is set."""
    check_report_path(config.output_json, "results")
    placement = choose_placement(config.device, config.model_dtype)
    corpus = Corpus(config.corpus_block())
    sources = {REFERENCE_LABEL: config.model_ref(config.base_model)} if config.base_model else {}
    for label, model_id in zip(unique_labels(config.models), config.models, strict=True):
        sources[label] = ModelRef(model_id, None if config.base_model else config.revision, config.trust_remote_code)
    tokenizers = {label: load_as_written(source) for label, source in sources.items()}
    # Before the weights, which may be a long download.
    texts = _read(corpus.read_spread() if config.max_docs > 0 else corpus, config.max_tokens, tokenizers.values())
    probe_text = None
    if probe_corpus := config.probe_corpus_in_use:
        scored = Documents(texts, corpus.config.as_configured())
        probe_text = sample_probe_text(Corpus(probe_corpus, SCORING_DOC_CAP), config, [scored])
    models = {label: check_model(source, tokenizers[label]) for label, source in sources.items()}
    while True:
        encoded = {
            label: _encode(each, texts, config, config.max_tokens, corpus.label) for label, each in models.items()
        }
        sizes = {text.num_bytes for text in encoded.values()}
        if len(sizes) == 1 or not config.shares_token_cap:
            break
        texts = _first_bytes(texts, min(sizes))  # again, since half a word can take more tokens than the whole
    options = _fit_window(config, models.values())
    results = {
        label: _score(model, label, [encoded[label]], options, placement, probe_text)[0]
        for label, model in models.items()
    }
    report = _report(corpus.label, dict(corpus.stats), results, options, placement, config.max_tokens, probe_text)
    if config.output_json:
        write_report(config.output_json, report.model_dump(mode="json"))
    return report


def score_model(
    source: ModelRef,
    label: str,
    texts: Mapping[str, Documents],
    options: ScoringOptions,
    probe_text: Documents | None = None,
) -> dict[str, BpbReport]:
    """Load a model once, and report on each named set of documents. A probe needs `probe_text`."""
    placement = choose_placement(options.device, options.model_dtype)
    model = check_model(source, load_as_written(source))
    options = _fit_window(options, [model])
    sources = {
        name: str(docs.source.get("path") or docs.source.get("hf_dataset") or name) for name, docs in texts.items()
    }
    cap = options.max_docs if options.max_docs > 0 else None
    encoded = [_encode(model, docs.texts[:cap], options, ALL, sources[name]) for name, docs in texts.items()]
    return {
        name: _report(sources[name], {}, {label: result}, options, placement, ALL, probe_text)
        for name, result in zip(texts, _score(model, label, encoded, options, placement, probe_text), strict=True)
    }


def unique_labels(model_ids: Sequence[str]) -> list[str]:
    """Each folder's name, with as many of its parents as tell it from the others, and a number if none do."""
    paths = [Path(os.path.abspath(Path(model_id).expanduser())).parts for model_id in model_ids]  # noqa: PTH100
    labels: list[str] = []
    for path in paths:
        depth = 1
        while any(other != path and other[-depth:] == path[-depth:] for other in paths):
            depth += 1
        label = name = Path(*path[-depth:]).as_posix()
        number = 1
        while label in (REFERENCE_LABEL, *labels):
            number += 1
            label = f"{name} ({number})"
        labels.append(label)
    return labels


def _read(documents: Iterable[str], max_tokens: int, tokenizers: Iterable[LoadedTokenizer]) -> list[str]:
    """No more documents than `max_tokens` lets any model score: the source may be far larger than memory."""
    if max_tokens <= 0:
        return list(documents)
    encoders = [raw_encoder(tokenizer) for tokenizer in tokenizers]
    texts, totals = [], [0] * len(encoders)
    for text in documents:
        texts.append(text)
        totals = [total + len(encode([text])[0]) for total, encode in zip(totals, encoders, strict=True)]
        if min(totals) >= max_tokens:
            break
    return texts


def _first_bytes(texts: Sequence[str], count: int) -> list[str]:
    kept = []
    for text in texts:
        if count > 0:
            kept.append(text.encode()[:count].decode())
        count -= len(text.encode())
    return kept


def _encode(
    model: CheckedModel, texts: Sequence[str], options: ScoringOptions, max_tokens: int, source: str
) -> EncodedText:
    if not any(texts):
        raise TokextError("empty_corpus", f"{source} holds no text to score", "Check the corpus and its filters.")
    encoded = encode_text(model.tokenizer, texts, model.start_id, max_tokens, options.passage_bytes)
    if not encoded.num_tokens:
        remedy = "Raise `max_tokens`." if max_tokens > 0 else "Check that it has the right tokenizer."
        raise TokextError("no_tokens", f"{model.model_id} has no tokens of {source} to score", remedy)
    return encoded


def _fit_window(options: ScoringOptions, models: Iterable[CheckedModel]) -> ScoringOptions:
    """One window for all the models, since more context alone lowers the loss."""
    length = min([options.max_length, *(model.context for model in models if model.context)])
    return options.model_copy(update={"max_length": length, "stride": min(options.stride, length)})


def _score(
    model: CheckedModel,
    label: str,
    texts: Sequence[EncodedText],
    options: ScoringOptions,
    placement: Placement,
    probe_text: Documents | None,
) -> list[BpbResult]:
    download_kernels = options.download_kernels and not probe_text
    with kernel_downloads(download_kernels):  # a quantized layer may ask for one only when it first runs
        loaded = model.load(placement, download_kernels)
        measure = partial(_measure, SlicedLoss(loaded), label, texts, options, placement)
        results = measure()
        if probe_text:
            points = {0: results} | {step: measure() for step in train(loaded, model, probe_text.texts, options, label)}
            results = _with_curves(points, probe_text.texts, options.probe_batch_size, label)
    del loaded, measure
    placement.release()
    return results


def _measure(
    loss: SlicedLoss, label: str, texts: Sequence[EncodedText], options: ScoringOptions, placement: Placement
) -> list[BpbResult]:
    results = []
    for text in texts:
        windows = text.windows(options.max_length, options.stride)
        results.append(summarize(total_nats(loss, windows, options.batch_size, placement.on_gpu, label), text))
    return results


def _with_curves(
    points: Mapping[int, list[BpbResult]], passages: Sequence[str], batch_size: int, label: str
) -> list[BpbResult]:
    """`points` holds, by step, a result for each text."""
    trained_bytes = {step: len("".join(passages[: step * batch_size]).encode()) for step in points}
    results = []
    for index, start in enumerate(points[0]):
        curve = [
            ProbePoint(step=step, trained_bytes=trained_bytes[step], bpb=at[index].bpb) for step, at in points.items()
        ]
        logger.info("%s, BPB by step of the probe: %s", label, ", ".join(f"{p.step}: {p.bpb:.4f}" for p in curve))
        results.append(start.model_copy(update={"probe_curve": curve}))
    return results


def _report(
    source: str,
    stats: dict[str, Any],
    results: dict[str, BpbResult],
    options: ScoringOptions,
    placement: Placement,
    max_tokens: int,
    probe_text: Documents | None,
) -> BpbReport:
    return BpbReport(
        data_file=source,
        max_docs=options.max_docs or ALL,
        max_tokens=max_tokens or ALL,
        passage_bytes=options.passage_bytes or None,
        max_length=options.max_length,
        stride=options.stride,
        dtype=placement.dtype,
        device=placement.device,
        corpus_stats=stats,
        results=results,
        probe={**options.probe_keys(), "probe_corpus": redact_values(probe_text.source)} if probe_text else None,
    )
