"""Adding to a `Measurement` what takes more than a loss: the model's own writing, its speed, and its tasks."""

import logging
from typing import Any

import torch

from tokext.artifacts import ModelRef
from tokext.checkpoint.pretrained import kernel_downloads
from tokext.config.eval_init import ScoringOptions
from tokext.config.pipeline import GenerationConfig
from tokext.corpus.passages import cut_passages, spread_passages
from tokext.decision.tasks import Tasks
from tokext.decision.writing import Alphabet, is_broken, loops
from tokext.inference.generation import Generator
from tokext.inference.loading import check_model, with_finite_logits
from tokext.inference.placement import choose_placement
from tokext.measurements import EvalSet, Measurement, Speed, Writing
from tokext.tokenizer.as_written import load_as_written

logger = logging.getLogger(__name__)

_PASSAGE_BYTES, _OPENING_CHARS, _GREEDY_CHARS = 400, 40, 30
_TIMED_PASSAGES, _TIMED_WRITING_CHARS = 6, 30


def with_behaviour(
    measured: Measurement,
    model: ModelRef,
    texts: EvalSet,
    options: ScoringOptions,
    generation: GenerationConfig,
    *,
    timed: bool = False,
    tasks: Tasks | None = None,
) -> Measurement:
    """`measured` with what the model writes from each text's openings and, if asked for, its speed and task scores."""
    checked, placement = check_model(model, load_as_written(model)), choose_placement(options.device, options.dtype)
    found: dict[str, Any] = {"writing": {}, "speed": {}}
    with kernel_downloads(options.download_kernels), torch.random.fork_rng():
        loaded = with_finite_logits(checked.load(placement, options.download_kernels, measured.label))
        if tasks:  # first, since a generator clears the model's own generation settings
            found["tasks"] = tasks.score(checked, loaded)
        generator = Generator(checked, loaded)
        for key, text in texts.scored.items():
            counts = measured.counts[key]
            logger.info("Sampling what %s writes from the %s text.", measured.label, key)
            tokens_per_char = sum(counts.tokens) / sum(counts.chars)
            found["writing"][key] = _write(generator, text.texts, tokens_per_char, generation)
            if timed:
                found["speed"][key] = _time(generator, text.texts)
    del loaded, generator
    placement.release()
    return measured.model_copy(update=found)


def _write(generator: Generator, documents: list[str], tokens_per_char: float, config: GenerationConfig) -> Writing:
    """Both models get the same openings, and are judged on as many characters, however many tokens those take."""
    passages = spread_passages(documents, config.samples, _PASSAGE_BYTES)
    distinct = [_opening(passage, _OPENING_CHARS) for passage in passages]
    openings = [distinct[index % len(distinct)] for index in range(config.samples)]
    torch.manual_seed(config.seed)
    answers = generator.continuations(openings, config.chars, tokens_per_char, sample=True)
    alphabet = Alphabet(documents)
    return Writing(
        openings=openings,
        answers=answers,
        greedy=generator.continuations(distinct, _GREEDY_CHARS, tokens_per_char, sample=False),
        broken=list(map(is_broken, answers)),
        loops=list(map(loops, answers)),
        leaves=list(map(alphabet.is_left_by, answers)),
        strays=list(map(alphabet.is_strayed_from, answers)),
        blank=[not answer.strip() for answer in answers],
    )


def _time(generator: Generator, documents: list[str]) -> Speed:
    read = spread_passages(documents, _TIMED_PASSAGES, _PASSAGE_BYTES)
    written = [_opening(passage, _TIMED_WRITING_CHARS) for passage in read]
    generator.reading_seconds(read[0])  # a first pass is slower than the rest
    return Speed(
        read_chars=list(map(len, read)),
        read_seconds=list(map(generator.reading_seconds, read)),
        written_chars=list(map(len, written)),
        written_seconds=list(map(generator.writing_seconds, written)),
    )


def _opening(passage: str, chars: int) -> str:
    """About the first `chars` characters, up to the end of a word where there is one."""
    return next(cut_passages(passage, max(len(passage[:chars].encode()), 4)))
