"""Tokenizer and checkpoint folders, stored as plain files: no archive, and on a local store no copy."""

import shutil
from pathlib import Path
from typing import Any, ClassVar

from zenml import get_step_context
from zenml.enums import ArtifactType
from zenml.utils import io_utils

from tokext.artifacts import SUMMARY, Checkpoint, ExtendedTokenizer, Fingerprint, ModelRef
from tokext.checkpoint.row_plan import extension_ids
from tokext.materializers.base import TokextMaterializer
from tokext.materializers.previews import PREVIEW_ROWS, Table, boxed_bytes
from tokext.storage.digests import file_digests, folder_digest, json_digest
from tokext.storage.staging import MANIFEST, list_files
from tokext.tokenizer.digest import read_bpe

FILES = "files"
DIGESTS = "digests.json"
_BLOCK_BYTES = 2**24


class FolderMaterializer(TokextMaterializer):
    """Stores a folder as plain files under `files/`, with the digest of each."""

    SKIP_REGISTRATION: ClassVar[bool] = True
    _saved_digests: dict[str, str] | None = None

    def local_folder(self) -> Path:
        """Where the files are on a local store; else a scratch path that lasts as long as the step."""
        if not io_utils.is_remote(self.uri):
            return Path(self.uri) / FILES
        with self.get_temporary_directory(delete_at_exit=False) as scratch:
            return Path(scratch) / FILES

    def save(self, data: ExtendedTokenizer | Checkpoint) -> None:
        if io_utils.is_remote(self.uri):
            for name in list_files(data.path):
                self._upload(data.path, name)
        elif data.path.resolve() != self.local_folder().resolve():
            shutil.copytree(data.path, self.local_folder())
        self._saved_digests = file_digests(data.path)
        self.write_json(DIGESTS, {"sha256": self._saved_digests})

    def load(self, data_type: type[Any]) -> Any:
        """The folder, once its files are found to be those that were saved: what a step makes of it gets cached."""
        folder, stored = self.local_folder(), self.read_json(f"{FILES}/{MANIFEST}")["files"]
        for name in (MANIFEST, *stored):
            if not self.artifact_store.exists(f"{self.uri}/{FILES}/{name}"):
                raise self.damaged(name)
            if io_utils.is_remote(self.uri):
                self._download(folder, name)
        if self.artifact_store.exists(f"{self.uri}/{DIGESTS}"):  # the first release stored none
            changed = file_digests(folder).items() ^ self.read_json(DIGESTS)["sha256"].items()
            if changed:
                raise self.damaged(min(changed)[0])
        return data_type(folder)

    # In blocks, since ZenML's own copy holds a whole file in memory.
    def _upload(self, folder: Path, name: str) -> None:
        uri = f"{self.uri}/{FILES}/{name}"
        self.artifact_store.makedirs(uri.rpartition("/")[0])
        with (folder / name).open("rb") as source, self.artifact_store.open(uri, "wb") as copy:
            shutil.copyfileobj(source, copy, _BLOCK_BYTES)

    def _download(self, folder: Path, name: str) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with self.artifact_store.open(f"{self.uri}/{FILES}/{name}", "rb") as source, (folder / name).open("wb") as copy:
            shutil.copyfileobj(source, copy, _BLOCK_BYTES)


def output_folder(output: str) -> Path:
    """Where the running step should write the folder that it returns as `output`, so that nothing is copied."""
    return FolderMaterializer(get_step_context().get_output_artifact_uri(output)).local_folder()


class TokenizerMaterializer(FolderMaterializer):
    """Stores an extended tokenizer's folder, and previews its first new tokens."""

    ASSOCIATED_TYPES = (ExtendedTokenizer,)
    ASSOCIATED_ARTIFACT_TYPE = ArtifactType.MODEL

    def facts(self, data: ExtendedTokenizer) -> dict[str, Any]:
        summary = data.summary
        keys = ("model_id", "method", "language", "base_vocab_size", "final_vocab_size", "tokens_spliced", "removed")
        return {key: summary.get(key) for key in keys} | {"pretokenizer": summary["pretokenizer"]["decision"]}

    def lead(self, data: ExtendedTokenizer) -> str:
        return "The tokenizer of {model_id}, with {tokens_spliced:,} new tokens.".format_map(data.summary)

    def previews(self, data: ExtendedTokenizer) -> list[Table]:
        bpe = read_bpe(data.path)
        ids = extension_ids(data.path, len(bpe))[:PREVIEW_ROWS]
        rows = [{"Id": str(id_), "Token": boxed_bytes(bpe.token_bytes(id_))} for id_ in ids]
        return [("First new tokens (␣ is a space; a part of a character shows as its bytes)", rows)]

    def compute_content_hash(self, data: ExtendedTokenizer) -> str:
        # Later steps read the language from the summary, whose timings differ from run to run.
        language = [
            data.summary.get(key) for key in ("language", "script_normalizer", "remove_script", "target_script")
        ]
        return json_digest([folder_digest(data.path, set(list_files(data.path)) - {SUMMARY}), language])


class CheckpointMaterializer(FolderMaterializer):
    """Stores a checkpoint's folder. Its content hash is the digest that a registered version records."""

    DAMAGE_ERROR = "checkpoint_corrupt"
    ASSOCIATED_TYPES = (Checkpoint,)
    ASSOCIATED_ARTIFACT_TYPE = ArtifactType.MODEL

    def facts(self, data: Checkpoint) -> dict[str, Any]:
        base = _base_of_step()
        named = {"base_model": base.model_id, "base_revision": base.revision} if base else {}
        return named | {key: value for key, value in data.summary.items() if not isinstance(value, dict)}

    def lead(self, data: Checkpoint) -> str:
        facts = {"base_model": "The base"} | self.facts(data)
        state = "after training" if data.training else f"whose rows the engine {facts['method']} filled"
        return f"{facts['base_model']} with {facts['new_tokens']:,} new tokens, {state}."

    def previews(self, data: Checkpoint) -> list[Table]:
        return [("Files", [(name, f"{(data.path / name).stat().st_size:,} bytes") for name in list_files(data.path)])]

    def compute_content_hash(self, data: Checkpoint) -> str:
        return json_digest(self._saved_digests or file_digests(data.path))


def _base_of_step() -> ModelRef | None:
    """The base that the running step was given. A checkpoint's own files don't say where theirs lay."""
    try:
        bases = get_step_context().inputs.get("base", [])
    except RuntimeError:  # it is being saved outside a step
        return None
    return next((each.model for base in bases if isinstance(each := base.load(), Fingerprint)), None)
