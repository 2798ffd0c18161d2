import shutil
import subprocess
import sys
from pathlib import Path

import fsspec
import pytest
from huggingface_hub import constants
from zenml.client import Client

import tokext
from tokext import TokextError
from tokext.artifacts import Checkpoint, ModelRef
from tokext.materializers import folders
from tokext.pipelines.runtime.launch import run_report
from tokext.storage import hub
from tokext.storage.digests import folder_digest
from tokext.storage.remote_model import RemoteModel
from tokext.tokenizer.load import load_tokenizer


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def url(project, cache):
    url, store = f"memory://models/{project.base.name}", fsspec.filesystem("memory")
    store.put(str(project.base), url, recursive=True)
    store.pipe({f"{url}/pytorch_model.bin": b"a second format", f"{url}/original/params.json": b"{}"})
    yield url
    store.store.clear()


def test_stages_fetch_weights_only_when_they_read_them(project, url, cache, tmp_path):
    corpus = {"path": project.corpus}
    keys = {"model_id": url, "corpus": corpus, "extension_size": 20, "output_dir": tmp_path / "out"}
    tokenizer = tokext.extend(tokext.ExtendConfig.parse(keys))
    tokext.evaluate(tokext.EvaluateConfig.parse({"tokenizer": url, "corpus": corpus}))
    assert hub.weight_sizes(ModelRef(url)).missing_bytes == (project.base / "model.safetensors").stat().st_size
    assert not [*cache.rglob("*.safetensors")]
    keys = {"base_model": url, "extended_tokenizer": tokenizer.path, "output_dir": tmp_path / "checkpoint"}
    tokext.init_embeddings(tokext.InitEmbeddingsConfig.parse(keys))
    assert folder_digest(hub.local_folder(ModelRef(url))) == folder_digest(project.base)


def test_the_pipeline_gives_the_same_checkpoint_as_from_a_folder(project, url):
    registry = {"name": project.name}
    remote, local = run_report(project.run(model_id=url, registry=registry)), run_report(project.run(registry=registry))
    assert (remote.model_name, remote.version, remote.metrics) == (local.model_name, local.version, local.metrics)


def test_changed_files_never_pass_for_the_pinned_ones(url):
    listed = RemoteModel(url)
    fsspec.filesystem("memory").pipe(f"{url}/model.safetensors", b"0" * listed.sizes["model.safetensors"])
    for fetch in (lambda: listed.fetch(["model.safetensors"]), lambda: load_tokenizer(ModelRef(url, listed.revision))):
        with pytest.raises(TokextError, match="model_changed"):
            fetch()
    assert not (listed.folder / "model.safetensors").exists()
    with pytest.raises(TokextError, match="model_not_found"):
        load_tokenizer(ModelRef("memory://models/nothing"))


def test_a_stores_checksums_outrank_its_times(url, monkeypatch):
    store = fsspec.filesystem("memory")
    find = type(store).find

    def with_etags(self, *args, **options):
        return {path: info | {"ETag": hash(self.cat(path))} for path, info in find(self, *args, **options).items()}

    monkeypatch.setattr(type(store), "find", with_etags)
    before = RemoteModel(url).revision
    store.pipe(f"{url}/config.json", store.cat(f"{url}/config.json"))
    assert RemoteModel(url).revision == before
    store.pipe(f"{url}/config.json", store.cat(f"{url}/config.json").swapcase())
    assert RemoteModel(url).revision != before


def test_a_checkpoint_survives_the_copies_that_a_remote_store_needs(tmp_path, monkeypatch):
    with tokext.storage.staging.staged_folder(tmp_path / "built", "checkpoint") as folder:
        (folder / "templates").mkdir()
        (folder / "templates" / "tools.jinja").write_text("tools")
        (folder / "model.safetensors").write_bytes(b"weights")
    materializer = folders.CheckpointMaterializer(f"{Client().active_stack.artifact_store.path}/{tmp_path.name}")
    monkeypatch.setattr(folders.io_utils, "is_remote", lambda uri: True)
    materializer.save(Checkpoint(tmp_path / "built"))
    loaded = materializer.load(Checkpoint).path
    assert not loaded.is_relative_to(Path(materializer.uri))
    assert folder_digest(loaded) == folder_digest(tmp_path / "built")
    shutil.rmtree(loaded.parent)


def test_the_steps_modules_import_nothing_heavy():
    code = (
        "import sys, tokext.steps.build, tokext.steps.inputs, tokext.steps.measure;"
        "print([name for name in ('torch', 'transformers', 'mlflow', 'datasets') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1] == "[]"
