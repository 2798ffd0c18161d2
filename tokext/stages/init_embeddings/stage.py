"""The stage: check the inputs against each other, then write the checkpoint."""

import logging
import shutil
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import torch

from tokext.artifacts import ID_REMAP, INIT_SUMMARY, Checkpoint, Documents, IdRemap
from tokext.checkpoint.card import write_card
from tokext.checkpoint.companions import check_carriable, fetch_companions
from tokext.checkpoint.model import check_resizable, check_rows_cover, open_model
from tokext.checkpoint.row_plan import (
    Numbering,
    RowPlan,
    choose_numbering,
    earlier_ids,
    padded,
    plan_rows,
    read_summary,
    row_count_mismatch,
    surviving_ids,
)
from tokext.checkpoint.weights import dtype_name
from tokext.checkpoint.writer import writing_weights
from tokext.config.engines import EngineOptions
from tokext.config.init_embeddings import InitEmbeddingsConfig
from tokext.errors import TokextError
from tokext.formats import FORMAT_VERSION, write_json
from tokext.formats.summaries import InitSummary, as_ranges
from tokext.languages import Language, profiles, resolve_language
from tokext.stages.init_embeddings.baseline import Baseline
from tokext.stages.init_embeddings.calibrated.engine import Calibrated
from tokext.stages.init_embeddings.context import Engine, InitContext, one_thread
from tokext.stages.init_embeddings.focus import Focus
from tokext.stages.init_embeddings.resize import (
    main_dtype,
    output_tensors,
    resized_configs,
    untied_names,
    write_resized,
)
from tokext.stages.init_embeddings.subword import Subword
from tokext.storage.hub import fetch_model, folder_of, local_folder
from tokext.storage.paths import output_path
from tokext.storage.staging import check_replaceable, staged_folder
from tokext.storage.urls import redact_values
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.families import Metaspace
from tokext.tokenizer.llama_cpp import SCORES_FILE, sentencepiece_model
from tokext.tokenizer.load import load_tokenizer, read_id_remap
from tokext.tokenizer.save import save_tokenizer
from tokext.tokenizer.sibling import with_framing, with_new_roles, with_special_names
from tokext.tokenizer.terms import stated_terms, with_stated_terms

logger = logging.getLogger(__name__)

_STRAY_SHARE = 0.05
"""The share of letters outside ASCII that an English vocabulary may hold, in names and loanwords."""

ENGINES: dict[str, Callable[[Any, InitContext], Engine]] = {
    "baseline": Baseline,
    "calibrated": Calibrated,
    "focus": Focus,
    "subword": Subword,
}


def init_embeddings(
    config: InitEmbeddingsConfig, *, scored: Sequence[Documents] = (), id_remap: IdRemap | None = None
) -> Checkpoint:
    """Write `base_model`, resized to `extended_tokenizer`, into `output_dir`.

    No engine learns from `scored`. `id_remap` gives each base token's new id; by default it is read from the
    tokenizer's folder, and without an `id_remap.json` there every token keeps its id.
    """
    output = output_path(config.output_dir)
    trust = config.trust_remote_code
    source = _tokenizer_folder(config.extended_tokenizer)
    _check_apart(output, {"extended_tokenizer": source, "base_model": local_folder(config.base)})
    check_replaceable(output, "checkpoint")
    numbering = choose_numbering(source, config.arm)
    recorded = read_summary(source)
    language = _language(config.language or _checkpoint_language(source), recorded)
    config.engine_options.check_languages(list(recorded.get("languages") or ()))
    extended = load_tokenizer(config.base.at(source))
    # So that the summary names a model that the language chose.
    options = config.engine_options.model_copy(update=config.engine_options.models(language))

    companions = fetch_companions(config.base)
    model = open_model(fetch_model(config.base), trust)
    dtype = None if config.dtype == "auto" else getattr(torch, config.dtype)
    names = untied_names(model) if model.layout.tied and config.untie else None
    tied = model.layout.tied and not config.untie
    tensors, sides = output_tensors(model, padded(len(extended.bpe), config.pad_to_multiple_of), dtype, names)

    # The files' layout is now known, so the copy of the untouched tensors runs beside all that follows.
    with staged_folder(output, "checkpoint") as folder, writing_weights(folder, model.weights, tensors) as writer:
        base = load_tokenizer(config.base.at(model.folder))
        plan, vocabulary = _match_tokenizers(base.bpe, extended.bpe, source, id_remap, config.pad_to_multiple_of)
        check_rows_cover(model, base.bpe)
        check_resizable(model, len(base.bpe))
        check_carriable(companions, {model.layout.rows, len(base.bpe)})
        for name in companions.names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(companions.folder / name, folder / name)
        if numbering == "replace":
            shutil.copyfile(source / ID_REMAP, folder / ID_REMAP)
        for name, content in resized_configs(model, plan, base.bpe, vocabulary, tied, config.dtype).items():
            write_json(folder / name, content)
        # Before the engine, since it may refuse.
        like = with_new_roles(base, extended, {vocabulary.tokens[id_] for id_ in plan.new_ids})
        save_tokenizer(vocabulary, with_stated_terms(like, stated_terms(extended)), folder, trust)
        if isinstance(vocabulary.family, Metaspace):  # without it, llama.cpp's converter gives wrong ids in silence
            (folder / SCORES_FILE).write_bytes(sentencepiece_model(vocabulary))

        if language.configured_name is None and language.remove_script == "devanagari":
            language = _checked_default(language, [vocabulary.token_bytes(id_) for id_ in plan.new_ids])
        plan = plan.within(model.layout.rows)
        context = InitContext(model, base, extended, plan, language, tied, sides, trust, scored)
        summary = _summary(config, numbering, options, context)
        write_json(folder / INIT_SUMMARY, {**summary, "remove_script": language.remove_script})
        write_card(folder, config.base_model, list(recorded.get("languages") or [language.name]))
        if tied and config.method != "calibrated":
            _explain_tying(options)
        engine = ENGINES[config.method](options, context) if plan.new_ids else None
        with one_thread():
            for tensor in tensors:
                if tensor.rebuilt:
                    write_resized(writer, tensor, engine, context, options.num_samples)
    logger.info("Wrote the checkpoint to %s.", output)
    return Checkpoint(output)


@one_thread()
def _summary(
    config: InitEmbeddingsConfig, numbering: Numbering, options: EngineOptions, context: InitContext
) -> InitSummary:
    plan = context.plan
    ranges = as_ranges(plan.new_ids)
    earlier = earlier_ids(config.base.at(context.model.folder), plan.base_vocab_size)
    summary = InitSummary(
        format_version=FORMAT_VERSION,
        arm=numbering,
        method=config.method,
        options=redact_values(options.model_dump(mode="json", exclude={"num_samples"})),
        language=context.language.name,
        base_vocab_size=plan.base_vocab_size,
        vocab_size=plan.vocab_size,
        padded_vocab_size=plan.padded_vocab_size,
        new_rows=ranges[0] if len(ranges) == 1 else None,
        new_row_ranges=ranges,
        earlier_row_ranges=as_ranges(plan.survivors[id_] for id_ in earlier if id_ in plan.survivors),
        tied=context.tied,
        dtype=dtype_name(main_dtype(context.model)) if config.dtype == "auto" else config.dtype,
        vocabulary_tensors=sorted(context.sides),
        new_tokens=len(plan.new_ids),
        untrained_rows=context.model.layout.rows - len(context.trained),
        target_rows=len(context.target),
        tokens_without_trained_piece=sum(not pieces for pieces in context.pieces),
    )
    logger.info(
        "%(new_tokens)d new tokens. The base has %(untrained_rows)d untrained rows and %(target_rows)d in the target "
        "script; %(tokens_without_trained_piece)d tokens have no trained piece.",
        summary,
    )
    return summary


def _tokenizer_folder(path: str) -> Path:
    folder = folder_of(path)
    if not folder.is_dir():
        raise TokextError("missing_tokenizer", f"{path} is not a folder", "Give the folder that `extend` wrote.")
    return folder


def _check_apart(output: Path, inputs: dict[str, Path | None]) -> None:
    for key, folder in inputs.items():
        if folder and folder.resolve().is_relative_to(output):
            raise TokextError(
                "output_overlaps_input", f"writing {output} would replace `{key}`", "Choose another `output_dir`."
            )


def _checkpoint_language(folder: Path) -> str | None:
    """The language of a tokenizer that comes from a checkpoint, such as a registered one, with no `summary.json`."""
    if not (folder / INIT_SUMMARY).exists():
        return None
    name = Checkpoint(folder).summary["language"]
    return name if name in profiles() else None


def _language(name: str | None, summary: dict[str, Any]) -> Language:
    """The target language: as the tokenizer's summary records it, overrides included, unless `name` is another."""
    recorded = summary.get("language")
    if name is not None and name.strip().lower() not in _spellings(recorded):
        return resolve_language(name)
    script = summary.get("target_script") or summary.get("remove_script")
    if isinstance(script, list):
        script = ",".join(script)
    return resolve_language(recorded, summary.get("script_normalizer"), script)


def _spellings(name: str | None) -> Collection[str | None]:
    """All the names of the language that `name` stands for."""
    for profile in profiles().values():
        if name in profile.spellings:
            return profile.spellings
    return (name,)


def _checked_default(devanagari: Language, new_tokens: list[bytes]) -> Language:
    """The target where nothing names one: Devanagari if the new tokens are in it, and no script if they are ASCII."""
    letters = [char for token in new_tokens for char in token.decode(errors="ignore") if char.isalpha()]
    others = [char for char in letters if not char.isascii() and not devanagari.owns(char.encode())]
    own = [char for char in letters if devanagari.owns(char.encode())]
    if len(others) > max(len(own), len(letters) * _STRAY_SHARE):
        raise TokextError(
            "missing_key",
            f"`language` is unset, and the new tokens are not in Devanagari but have letters such as {others[0]}",
            "Set `language`, so that the new rows are modelled on the right script's.",
        )
    if own:
        return devanagari
    return resolve_language(None, remove_script="ascii")


def _match_tokenizers(
    base: Bpe, extended: Bpe, folder: Path, id_remap: IdRemap | None, pad_to_multiple_of: int
) -> tuple[RowPlan, Bpe]:
    """The row plan, and the checkpoint's vocabulary: the extended one, with the model's special tokens and framing."""
    new_ids = surviving_ids(base, id_remap or read_id_remap(folder))
    recorded = read_summary(folder).get("base_vocab_size")
    # Token by token, a base with tokens missing from its end, or added to it, can't be told from the right one.
    if recorded == len(base):
        extended = with_special_names(extended, base, new_ids)
    elif recorded is not None:
        raise row_count_mismatch(
            f"the model's tokenizer has {len(base):,} tokens, the last of them {base.tokens[-1]!r}, "
            f"but one of {recorded} was extended"
        )
    plan = plan_rows(base, extended, new_ids, pad_to_multiple_of)
    if not plan.new_ids and len(extended) == len(base):
        raise TokextError(
            "no_new_tokens",
            "`extended_tokenizer` has no token that the model's own tokenizer lacks",
            "Give the folder that `extend` wrote, and the model that it started from.",
        )
    return plan, with_framing(extended, base, new_ids)


def _explain_tying(options: EngineOptions) -> None:
    logger.info("The embeddings are tied, so the one matrix is filled as an output matrix.")
    unused = [f"`{key}`" for key in options.model_dump(exclude_defaults=True) if key.startswith("input_")]
    if unused:
        logger.warning("%s: no effect on a tied model. Set the output side's keys, or `untie=true`.", ", ".join(unused))
