"""The stage: copy an extended vocabulary, and summarize it against the model that is to get it."""

import shutil
from pathlib import Path
from typing import Any

from tokext.artifacts import ID_REMAP, INIT_SUMMARY, SUMMARY, Documents, ExtendedTokenizer, ModelRef
from tokext.checkpoint.row_plan import plan_rows, read_summary, stay_in_place, surviving_ids
from tokext.errors import TokextError
from tokext.formats import FORMAT_VERSION, read_json, write_json
from tokext.languages import profiles
from tokext.storage.hub import local_folder
from tokext.storage.staging import staged_folder
from tokext.storage.urls import redact_values
from tokext.tokenizer.as_written import load_as_written
from tokext.tokenizer.comparison import retention_summary
from tokext.tokenizer.load import read_id_remap
from tokext.tokenizer.save import save_tokenizer
from tokext.tokenizer.sibling import with_special_names
from tokext.tokenizer.usage import language_samples, token_changes


def adopt(base: ModelRef, source: ModelRef, retention: Documents, folder: Path) -> ExtendedTokenizer:
    """Write to `folder` the vocabulary of `source`, a tokenizer or checkpoint, as `extend` would have for `base`."""
    files = local_folder(source)
    if not files:
        cause = f"`tokenizer` is {source.model_id}, which is not a folder"
        raise TokextError("missing_tokenizer", cause, "Give the folder that `extend` wrote, or a `models:/` URI.")
    model = load_as_written(base).bpe
    extended = load_as_written(source.at(files))
    remap = read_id_remap(files)
    new_ids = surviving_ids(model, remap)
    plan = plan_rows(model, with_special_names(extended.bpe, model, new_ids), new_ids)
    added = len(plan.new_ids)
    if not added and len(extended.bpe) == len(model):
        cause = f"{source.model_id} has no token that {base.model_id} lacks"
        raise TokextError("no_new_tokens", cause, "Give an extended tokenizer, and a model that isn't extended yet.")
    learned = read_summary(files) or _summary_of_checkpoint(files)
    repaired = extended.bpe.settings["pre_tokenizer"] != model.settings["pre_tokenizer"]
    is_sized = remap is not None and stay_in_place(new_ids, len(extended.bpe))
    removal: dict[str, Any] = {}
    if remap:
        other_languages = token_changes(model, extended.bpe, language_samples())
        removal = {"removed": len(model) - len(new_ids), "other_languages": other_languages}
    summary = {
        "method": "replace" if remap and not is_sized else "add",
        "vocab_size": len(extended.bpe) if is_sized else None,
        **removal,
        "pretokenizer": {"decision": "repaired" if repaired else "kept", "runtime_warning": None},
        **learned,
        "format_version": FORMAT_VERSION,
        "model_id": base.model_id,
        "revision": base.revision,
        "adopted_from": source.model_id,
        "base_vocab_size": len(model),
        "final_vocab_size": len(extended.bpe),
        "tokens_requested": added,
        "tokens_spliced": added,
        "retention": retention_summary(model.backend, extended.bpe.backend, remap, retention),
        "corpus_stats": {},
        "output": str(folder),
    }
    with staged_folder(folder, "tokenizer") as staging:
        save_tokenizer(extended.bpe, extended, staging, base.trust_remote_code)
        if remap:
            shutil.copyfile(files / ID_REMAP, staging / ID_REMAP)
        write_json(staging / SUMMARY, redact_values(summary))
    return ExtendedTokenizer(folder)


def _summary_of_checkpoint(folder: Path) -> dict[str, Any]:
    """The language fields of `summary.json`, as far as a checkpoint's `init_summary.json` has them."""
    recorded = read_json(folder / INIT_SUMMARY) if (folder / INIT_SUMMARY).exists() else {}
    name = recorded.get("language") if recorded.get("language") in profiles() else None
    return {"language": name, "script_normalizer": None, "remove_script": recorded.get("remove_script")}
