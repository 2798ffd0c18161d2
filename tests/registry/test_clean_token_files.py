"""`clean` and the token files that versions name."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import tokext
from tests.golden.stored import V1, contents
from tokext.config.clean import CleanConfig
from tokext.errors import TokextError
from tokext.ops import token_files
from tokext.ops.clean import clean
from tokext.registry.manifest import record_folders


@pytest.fixture
def model(store, add_version, tmp_path):
    """The base as version 1 and its extension as version 2, each with its own token files."""
    folders = []
    for number, checkpoint in enumerate(("base", "registry/1"), 1):
        name = add_version(checkpoint).version.name
        keys = {"tokenizer": str(V1 / checkpoint), "corpus": {"path": str(V1 / "hindi_eval.txt")}, "workers": 1}
        folders.append(
            tokext.tokenize(tokext.TokenizeConfig(output_dir=str(tmp_path / f"tokens-{number}"), **keys)).path
        )
        record_folders(store, name, str(number), {"hindi": folders[-1]})
    yield SimpleNamespace(name=name, folders=folders)
    store.delete_registered_model(name)


def reasons(model, release):
    listed = clean(CleanConfig(name=model.name, release=release, delete=True)).checkpoints
    return [each.kept_because for each in listed if each.kind == "token_files"]


def test_files_that_a_kept_version_names_or_can_read_stay_though_released(model, store):
    store.set_registered_model_alias(model.name, "ready", "2")
    before, kept = [contents(Path(folder)) for folder in model.folders], f"models:/{model.name}/2"
    for _ in ("as version 1 goes", "once it has gone"):
        assert reasons(model, model.folders) == [f"{kept} may train on them", f"the hand-off of {kept} names them"]
    assert "tokext.cleaned" in store.get_model_version(model.name, "1").tags
    assert [contents(Path(folder)) for folder in model.folders] == before
    with pytest.raises(TokextError, match="registry_changed"):
        token_files.delete(store, model.folders[1])


def test_files_of_a_deleted_version_go_only_when_released_and_take_nothing_else(model, store):
    store.set_registered_model_alias(model.name, "ready", "1")
    unneeded = Path(model.folders[1])
    size = sum(map(len, contents(unneeded).values()))
    (unneeded / "notes.txt").write_text("mine")
    before = contents(unneeded)
    assert "name this folder in `release`" in reasons(model, [])[1]
    planned = clean(CleanConfig(name=model.name, release=model.folders))
    assert (planned.freed_bytes, contents(unneeded)) == (size, before)
    assert reasons(model, model.folders)[1] is None
    assert contents(unneeded) == {"notes.txt": b"mine"}
    assert len(reasons(model, model.folders)) == 1


def test_files_that_another_models_version_names_stay(model, store, add_version):
    other = add_version("registry/1", f"{model.name}-other").version
    record_folders(store, other.name, other.version, {"hindi": model.folders[1]})
    assert reasons(model, model.folders) == [None, f"the hand-off of models:/{other.name}/1 names them"]
    store.delete_registered_model(other.name)
