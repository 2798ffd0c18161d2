"""The `eval_init` stage: check every input, then score one model at a time."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tokext.artifacts import BpbReport, BpbResult, Documents, ModelRef, ProbePoint
from tokext.checkpoint.pretrained import kernel_downloads
from tokext.config.corpus import SCORING_DOC_CAP
from tokext.config.eval_init import ALL, EvalInitConfig, ScoringOptions
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError
from tokext.inference.loading import CheckedModel, check_model
from tokext.inference.logits import SlicedLoss
from tokext.inference.placement import Placement, choose_placement
from tokext.inference.windows import EncodedText, encode_text
from tokext.measurements import Scores
from tokext.stages.eval_init.memory import check_probe_fits
from tokext.stages.eval_init.probe_text import sample_probe_text
from tokext.stages.eval_init.scoring import bpb_result, document_bits
from tokext.storage.paths import expand_home
from tokext.storage.staging import check_report_path, write_report
from tokext.storage.urls import redact_values
from tokext.tokenizer.as_written import load_as_written
from tokext.tokenizer.chunking import raw_encoder
from tokext.tokenizer.load import LoadedTokenizer

logger = logging.getLogger(__name__)

REFERENCE_LABEL = "base_model (reference)"


class _Scored(NamedTuple):
    """A model's result on a text, and its bits in each document before and after any probe."""

    result: BpbResult
    bits: list[float]
    probe_bits: list[float]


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
        for source in sources.values():
            check_probe_fits(source, placement)
        scored = Documents(texts, corpus.config.as_configured())
        probe_text = sample_probe_text(Corpus(probe_corpus, SCORING_DOC_CAP), config, [scored])
    models = {label: check_model(source, tokenizers[label]) for label, source in sources.items()}
    encoded = _encode_all(models, texts, config, corpus.label)
    options = _fit_window(config, models.values())
    results = {
        label: _score(model, label, [encoded[label]], options, placement, probe_text)[0].result
        for label, model in models.items()
    }
    report = _reporter(options, placement, probe_text)(
        data_file=corpus.label, max_tokens=config.max_tokens or ALL, corpus_stats=dict(corpus.stats), results=results
    )
    if config.output_json:
        write_report(config.output_json, report.model_dump(mode="json"))
    return report


def score_model(
    source: ModelRef,
    label: str,
    texts: Mapping[str, Documents],
    options: ScoringOptions,
    probe_text: Documents | None = None,
) -> dict[str, Scores]:
    """One model's scores on each named text. A probe needs `probe_text`."""
    placement = choose_placement(options.device, options.model_dtype)
    if probe_text:
        check_probe_fits(source, placement)
    model = check_model(source, load_as_written(source))
    options = _fit_window(options, [model])
    sources = [str(docs.source.get("path") or docs.source.get("hf_dataset") or name) for name, docs in texts.items()]
    cap = options.max_docs if options.max_docs > 0 else None
    encoded = [
        _encode(model, docs.texts[:cap], options, ALL, path) for docs, path in zip(texts.values(), sources, strict=True)
    ]
    scored = _score(model, label, encoded, options, placement, probe_text)
    reporter, scores = _reporter(options, placement, probe_text), {}
    for name, path, text, own in zip(texts, sources, encoded, scored, strict=True):
        report = reporter(data_file=path, max_tokens=ALL, corpus_stats={}, results={label: own.result})
        scores[name] = Scores(report=report, bits=own.bits, num_bytes=text.document_bytes, probe_bits=own.probe_bits)
    return scores


def unique_labels(model_ids: Sequence[str]) -> list[str]:
    """A label for each model: its folder's name, with as many parents as set it apart, or else a number."""
    paths = [Path(os.path.abspath(expand_home(model_id))).parts for model_id in model_ids]  # noqa: PTH100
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


def _encode_all(
    models: Mapping[str, CheckedModel], texts: list[str], config: EvalInitConfig, source: str
) -> dict[str, EncodedText]:
    """Each model's tokens. Under a shared token cap, all stop at the last byte that all of them reach."""
    encoded = {label: _encode(model, texts, config, config.max_tokens, source) for label, model in models.items()}
    shortest = min(encoded.values(), key=lambda text: text.num_bytes)
    if not config.shares_token_cap or all(text.num_bytes == shortest.num_bytes for text in encoded.values()):
        return encoded
    *whole, last = texts[: shortest.num_docs]
    opening = last.encode()[: shortest.num_bytes - len("".join(whole).encode())].decode()
    return _encode_all(models, [*whole, opening], config, source)  # half a word can take more tokens than the whole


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
) -> list[_Scored]:
    """A result for each text, with its curve if there is a probe. The model is loaded once, and then dropped."""
    download_kernels = options.download_kernels and not probe_text
    with kernel_downloads(download_kernels):  # a quantized layer may ask for one only when it first runs
        try:
            loaded = model.load(placement, download_kernels, label)
        except TokextError as error:
            name = "oom_during_probe" if probe_text and error.name == "offload_refused" else error.name
            raise TokextError(name, error.cause, error.remedy) from None
        loss = SlicedLoss(loaded)
        first = [document_bits(loss, text, options, label) for text in texts]
        later = _probe_bits(loaded, model, texts, probe_text, options, label) if probe_text else {}
    del loaded, loss
    placement.release()
    scored = []
    for index, text in enumerate(texts):
        result, probe_bits = bpb_result(text, first[index]), []
        if probe_text:
            by_step = {0: first[index]} | {step: bits[index] for step, bits in later.items()}
            curve = [
                _probe_point(step, sum(bits) / text.num_bytes, probe_text, options) for step, bits in by_step.items()
            ]
            logger.info("%s, BPB by step of the probe: %s", label, {p.step: round(p.bpb, 4) for p in curve})
            result, probe_bits = result.model_copy(update={"probe_curve": curve}), by_step[curve[-1].step]
        scored.append(_Scored(result, first[index], probe_bits))
    return scored


def _probe_bits(
    loaded: Any,
    model: CheckedModel,
    texts: Sequence[EncodedText],
    probe_text: Documents,
    options: ScoringOptions,
    label: str,
) -> dict[int, list[list[float]]]:
    """By step of the probe, the bits in each document of each text."""
    from tokext.stages.eval_init.probe import train_probe  # imports the Trainer, which scoring alone needn't

    loss, bits = SlicedLoss(loaded), {}

    def score(step: int) -> None:
        bits[step] = [document_bits(loss, text, options, label) for text in texts]

    train_probe(loaded, model, probe_text.texts, options, label, score)
    return bits


def _probe_point(step: int, bpb: float, probe_text: Documents, options: ScoringOptions) -> ProbePoint:
    trained_on = probe_text.texts[: step * options.probe_batch_size]
    return ProbePoint(step=step, trained_bytes=len("".join(trained_on).encode()), bpb=bpb)


def _reporter(options: ScoringOptions, placement: Placement, probe_text: Documents | None) -> partial[BpbReport]:
    """`BpbReport`, with the settings in effect filled in."""
    return partial(
        BpbReport,
        max_docs=options.max_docs or ALL,
        passage_bytes=options.passage_bytes or None,
        max_length=options.max_length,
        stride=options.stride,
        dtype=placement.dtype,
        device=placement.device,
        probe={**options.probe_keys(), "probe_corpus": redact_values(probe_text.source)} if probe_text else None,
    )
