"""Stored ZenML artifacts load by the import paths that ZenML recorded, and a folder's digest stays the same."""

import hashlib
import shutil
import uuid
from pathlib import Path

import pytest
from zenml.client import Client
from zenml.utils import source_utils

from tests.golden.stored import D5B8058, V1, contents, lost_values, stored
from tokext.artifacts import Checkpoint
from tokext.materializers.folders import CheckpointMaterializer

INDEX = stored("artifacts/index.json")
ARTIFACTS = [(release, name) for release in (V1, D5B8058) for name in stored("artifacts/index.json", release)]


@pytest.fixture
def store():
    """A folder in the active artifact store, which reads nothing outside itself."""
    folder = Path(Client().active_stack.artifact_store.path) / f"golden-{uuid.uuid4().hex}"
    (folder / "again").mkdir(parents=True)
    yield folder
    shutil.rmtree(folder)


def assert_whole(release, name, data):
    (payload,) = (release / "artifacts" / name).iterdir()
    if payload.is_dir():
        assert contents(data.path) == contents(payload)
        return
    old = stored(f"artifacts/{name}/{payload.name}", release)
    if payload.suffix == ".gz":  # the version is the file's, and no field of what it holds
        del old["format_version"]
    assert lost_values(old, data) == []


@pytest.mark.parametrize(("release", "name"), ARTIFACTS, ids=lambda value: getattr(value, "name", value))
def test_a_stored_artifact_loads_whole_and_can_be_stored_again(release, name, store):
    recorded = stored("artifacts/index.json", release)[name]
    materializer, kind = (source_utils.load(recorded[key]) for key in ("materializer", "data_type"))
    old = materializer(str(shutil.copytree(release / "artifacts" / name, store / "old")))
    old.validate_load_type_compatibility(kind)
    data = old.load(kind)
    assert isinstance(data, kind)
    assert_whole(release, name, data)

    again = materializer(str(store / "again"))
    again.save(data)
    assert_whole(release, name, again.load(kind))
    assert again.extract_metadata(data) and again.save_visualizations(data)


def digest(folder, store):
    return CheckpointMaterializer(str(store)).compute_content_hash(Checkpoint(folder))


def test_the_folder_digest_has_a_known_answer(tmp_path, store):
    (tmp_path / "sub").mkdir()
    files = {"sub/क.txt": "क\r\n".encode(), "b.json": b"{}", ".hidden": b"", "Z.bin": bytes(range(256))}
    for name, payload in files.items():
        (tmp_path / name).write_bytes(payload)
    # The SHA-256 of an ASCII JSON object, in code point order, from each file's path to its SHA-256.
    layout = r'{".hidden": "%s", "Z.bin": "%s", "b.json": "%s", "sub/\u0915.txt": "%s"}'
    listing = layout % tuple(hashlib.sha256(files[name]).hexdigest() for name in sorted(files))
    assert digest(tmp_path, store) == hashlib.sha256(listing.encode()).hexdigest()
    assert digest(tmp_path, store) == "612ccb130bfc5437f69013c5a88fadeaa5d7bf8286541f6161742ffbe40eccf2"


def test_stored_checkpoints_have_the_digests_that_were_recorded(store):
    assert digest(V1 / "artifacts" / "Checkpoint" / "files", store) == INDEX["Checkpoint"]["content_hash"]
    for version in stored("registry/versions.json")["versions"]:
        assert digest(V1 / "registry" / version["version"], store) == version["tags"]["tokext.checkpoint_digest"]
