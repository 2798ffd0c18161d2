"""From a folder that a trainer wrote to a checkpoint like any other of ours."""

import shutil
from pathlib import Path

from tokext.artifacts import INIT_SUMMARY, Checkpoint, ModelRef
from tokext.checkpoint.card import write_card
from tokext.checkpoint.model import open_model
from tokext.checkpoint.row_plan import row_count_mismatch
from tokext.checkpoint.weights import dtype_name
from tokext.errors import TokextError
from tokext.formats import read_json, write_json
from tokext.formats.training import TRAIN_SUMMARY
from tokext.storage.side_files import side_names
from tokext.storage.staging import list_files, write_manifest
from tokext.storage.weight_files import INDEX_SUFFIX, is_weight_file, weight_files
from tokext.tokenizer.as_written import load_as_written
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.digest import read_bpe
from tokext.tokenizer.load import TOKENIZER_JSON
from tokext.tokenizer.save import OTHER_VOCABULARY_FILES

_FROM_THE_TRAINER = ("config.json", "generation_config.json", "chat_template.jinja", TRAIN_SUMMARY, f"*{INDEX_SUFFIX}")


def check_tokenizer(trained: ModelRef, parent: Bpe, documents: list[str]) -> bool:
    """Raise `tokenizer_changed` unless the folder's tokenizer is the parent's. False if the folder has none."""
    folder = Path(trained.model_id)
    if (folder / TOKENIZER_JSON).exists():
        bpe = read_bpe(folder)
    elif any(any(folder.glob(pattern)) for pattern in OTHER_VOCABULARY_FILES if "tokens" not in pattern):
        bpe = load_as_written(trained).bpe
    else:
        return False

    def ids(each: Bpe) -> list[list[int]]:
        return [encoding.ids for encoding in each.backend.encode_batch_fast(documents, add_special_tokens=False)]

    # Each version of transformers saves the settings in its own words, so they are compared by their effect.
    if len(bpe) != len(parent):
        fault = f"has {len(bpe):,} tokens, and the parent's has {len(parent):,}"
    elif moved := [id_ for id_, token in enumerate(bpe.tokens) if token != parent.tokens[id_]]:
        fault = f"has other tokens than the parent's at {len(moved):,} ids, from {moved[0]} on"
    elif bpe.merges != parent.merges or ids(bpe) != ids(parent):
        fault = "cuts text into other tokens than the parent's"
    else:
        return True
    remedy = "Set `parent` to the `model_uri` in the job's handoff.json, and train with that tokenizer unchanged."
    raise TokextError("tokenizer_changed", f"the tokenizer in {folder} {fault}", remedy)


def assemble(trained: ModelRef, parent: Path, base_model: str, folder: Path) -> None:
    """Fill `folder` with links to the trained weights, their configs, and the parent's tokenizer and other files."""
    source, summary = Path(trained.model_id), Checkpoint(parent).summary
    model = open_model(source, trained.trust_remote_code)
    kinds = [read_json(each / "config.json").get("model_type") for each in (source, parent)]
    if kinds[0] != kinds[1]:
        cause = f"{source} holds a {kinds[0]} model, and the parent is a {kinds[1]}"
        raise TokextError("wrong_parent", cause, "Set `parent` to the `model_uri` in the job's handoff.json.")
    if model.layout.rows < summary["vocab_size"]:
        raise row_count_mismatch(f"{source} has {model.layout.rows:,} rows for {summary['vocab_size']:,} tokens")
    for name in list_files(parent):
        if not is_weight_file(name) and not name.endswith((INDEX_SUFFIX, TRAIN_SUMMARY)):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(parent / name, folder / name)
    # A module's weights, such as `2_Dense/`'s, are the trainer's if it saved them, and else the parent's.
    for name in filter(is_weight_file, side_names(list_files(parent))):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile((source if (source / name).exists() else parent) / name, folder / name)
    for path in (path for pattern in _FROM_THE_TRAINER for path in source.glob(pattern)):
        shutil.copyfile(path, folder / path.name)
    for name in weight_files(source):
        (folder / name).symlink_to(source / name)
    dtype = dtype_name(model.weights.tensors[model.layout.input].dtype)
    changed = {"padded_vocab_size": model.layout.rows, "tied": model.layout.tied, "dtype": dtype}
    write_json(folder / INIT_SUMMARY, {**summary, **changed})
    write_card(folder, base_model, [summary["language"]], trained=True)
    write_manifest(folder, "checkpoint")
