"""What a base ships beside its weights is carried or refused, from a folder, a URL and the Hub alike."""

import hashlib
import json
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import save_file

from tests.init_embeddings.helpers import extend_base, load_tokenizer, read_json, tensors_of
from tests.storage import test_hub
from tests.storage.test_hub import hub  # noqa: F401
from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer
from tests.verify.helpers import expect
from tokext import InitEmbeddingsConfig, TokextError, init_embeddings
from tokext.artifacts import ModelRef
from tokext.registry.trained_folder import assemble
from tokext.storage.digests import json_digest
from tokext.storage.remote_model import RemoteModel
from tokext.storage.staging import list_files

EXPORTS = (
    *("onnx/model.onnx", "onnx/config.json", "original/consolidated.00.pth", "model-q4.gguf", "training_args.bin"),
    *("checkpoint-500/model.safetensors", "web/int8/model.onnx", "web/int8/notes.txt", "fp8/model.safetensors"),
    *("tokenizer/tokenizer.json", "pytorch_model.bin", "last/trainer_state.json", "last/model.safetensors"),
)
CARRIED = (
    *("modules.json", "1_Pooling/config.json", "2_Dense/config.json", "2_Dense/model.safetensors"),
    *("value_head.pt", "figures/loss.svg"),
)


class FolderHub(test_hub.Hub):
    """The mock of the Hub, serving a folder with its subfolders."""

    def do_GET(self):
        path, folder = self.path.partition("?")[0], self.server.folder
        files = {name: (folder / name).read_bytes() for name in list_files(folder)}
        if "/resolve/" in path:
            body = files.get(path.split("/", 5)[5])
        elif "/tree/" in path:
            inside = "/".join(path.split("/")[7:])
            listed = {name: data for name, data in files.items() if name.startswith(inside)}
            listing = [{"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in listed.items()]
            body = json.dumps(listing).encode()
        else:
            body = json.dumps({"id": test_hub.MODEL.model_id, "sha": test_hub.COMMIT}).encode()
        self.send_response(200 if body else 404)
        if not body:
            body = b""
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", test_hub.COMMIT)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".safetensors" and isinstance(content, dict):
        save_file(content, path)
    elif path.suffix == ".pt":
        torch.save(content, path)
    elif path.suffix == ".npy":
        np.save(path, content)
    else:
        path.write_text(json.dumps(content))


def modules(*paths):
    kinds = {path: f"sentence_transformers.models.{path[2:] or 'Transformer'}" for path in ("", *paths)}
    return [{"idx": index, "path": path, "type": kind} for index, (path, kind) in enumerate(kinds.items())]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("side")
    base = write_model(root / "base", write_tokenizer(root / "files", "specials_last"), tied=True)
    return base, extend_base(base, "replace", root)


@pytest.fixture
def base(built, tmp_path):
    return shutil.copytree(built[0], tmp_path / "base")


@pytest.fixture
def embedder(base):
    put(base / "modules.json", modules("1_Pooling", "2_Dense", "3_Normalize"))
    put(base / "1_Pooling/config.json", {"word_embedding_dimension": 32})
    put(base / "2_Dense/config.json", {"in_features": 32, "out_features": 8})
    put(base / "2_Dense/model.safetensors", {"linear.weight": torch.ones(8, 32)})
    put(base / "value_head.pt", {"weight": torch.ones(1, 32)})
    put(base / "fp8/config.json", read_json(base / "config.json") | {"quantization_config": {}})
    for name in (*EXPORTS, "figures/loss.svg"):
        put(base / name, name)
    return base


@pytest.fixture
def init(built, tmp_path):
    def run(base):
        keys = {"base_model": base, "extended_tokenizer": built[1], "output_dir": tmp_path / "out"}
        return init_embeddings(InitEmbeddingsConfig.parse(keys)).path

    return run


@pytest.fixture(params=["folder", "url", "hub"])
def publish(request, tmp_path, monkeypatch):
    """Maps a folder to the `model_id` under which it is served."""

    def run(folder):
        if request.param == "url":
            monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
            fsspec.filesystem("memory").put(str(folder), "memory://side/base", recursive=True)
            return "memory://side/base"
        if request.param == "hub":
            monkeypatch.setattr(test_hub, "Hub", FolderHub)
            request.getfixturevalue("hub").folder = folder
            return test_hub.MODEL.model_id
        return folder

    yield run
    if request.param == "url":
        fsspec.filesystem("memory").rm("memory://side", recursive=True)


def test_modules_are_carried_and_exports_are_not_even_fetched(embedder, publish, init, tmp_path):
    model_id = publish(embedder)
    out = init(model_id)
    assert [(out / name).read_bytes() for name in CARRIED] == [(embedder / name).read_bytes() for name in CARRIED]
    assert {path.name for path in out.iterdir() if path.is_dir()} == {"1_Pooling", "2_Dense", "figures"}
    assert [path for name in EXPORTS for path in tmp_path.rglob(name) if path != embedder / name] == []
    expect("", out, model_id)

    shutil.copyfile(embedder / "model-q4.gguf", out / "model-q4.gguf")
    expect("stale_exports", out, model_id)
    (out / "model-q4.gguf").write_text("converted anew")
    (out / "2_Dense/model.safetensors").unlink()
    assert "2_Dense/model.safetensors is gone" in expect("side_modules", out, model_id)["side_modules"].detail


@pytest.mark.parametrize("name", ["ema.safetensors", "backup/weights.safetensors"])
def test_a_copy_of_the_weights_under_any_name_is_left_out(base, init, name):
    put(base / name, {f"ema.{key}": tensor for key, tensor in tensors_of(base).items()})
    assert [name for name in list_files(init(base)) if name.endswith(".safetensors")] == ["model.safetensors"]


def test_a_draft_head_is_refused_from_every_source(base, publish, init, tmp_path):
    put(base / "medusa_lm_head.pt", {"0.1.weight": torch.ones(len(load_tokenizer(base)), 32)})
    with pytest.raises(TokextError, match=r"^side_file_not_carried: the base's medusa_lm_head\.pt"):
        init(publish(base))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("mtp.safetensors", lambda _: {"mtp.fc.weight": torch.ones(32, 64)}),
        ("eagle3/model.safetensors", lambda _: {"fc.weight": torch.ones(32, 64)}),
        ("heads/extra.safetensors", lambda size: {"weight": torch.ones(32, size)}),
        ("model.mtp.safetensors", lambda _: {"mtp.fc.weight": torch.ones(32, 64)}),
        ("unknown.bin", str),
        ("token_counts.npy", np.ones),
        ("small/config.json", lambda size: {"model_type": "llama", "hidden_size": 8, "vocab_size": size}),
        ("modules.json", lambda _: modules("1_SpladePooling")),
    ],
)
def test_a_part_that_is_bound_to_the_tokens_is_refused_and_fails_verify(base, init, name, content):
    out = init(base)
    put(base / name, content(len(load_tokenizer(base))))
    with pytest.raises(TokextError, match=f"^side_file_not_carried: the base's {name}"):
        init(base)
    shutil.copytree(base, out, dirs_exist_ok=True, copy_function=copy_if_absent)
    assert f"{name} is still the base's" in expect("side_modules", out, base)["side_modules"].detail


def copy_if_absent(source, target):
    if not Path(target).exists():
        shutil.copyfile(source, target)


def test_ids_in_the_configs_of_modules_and_other_programs_follow_their_tokens(base, init):
    old = load_tokenizer(base).eos_token_id
    put(base / "modules.json", modules("1_LogitScore"))
    put(base / "1_LogitScore/config.json", {"true_token_id": old})
    put(base / "generation_config_greedy.json", {"eos_token_id": old})
    out = init(base)
    new = load_tokenizer(out).eos_token_id
    assert new != old
    assert read_json(out / "1_LogitScore/config.json") == {"true_token_id": new}
    assert read_json(out / "generation_config_greedy.json") == {"eos_token_id": new}
    expect("", out, base)
    put(out / "1_LogitScore/config.json", {"true_token_id": old})
    expect("config_ids", out, base)


def test_a_trained_version_keeps_its_parents_modules(embedder, init, tmp_path):
    parent, folder = init(embedder), tmp_path / "assembled"
    trained = shutil.copytree(parent, tmp_path / "trained", ignore=shutil.ignore_patterns("*_Dense", "*_Pooling"))
    put(trained / "value_head.pt", {"weight": torch.zeros(1, 32)})
    folder.mkdir()
    assemble(ModelRef(str(trained)), parent, "org/base", folder)
    for name, origin in {"2_Dense/model.safetensors": parent, "value_head.pt": trained}.items():
        assert (folder / name).read_bytes() == (origin / name).read_bytes()


def test_a_urls_revision_covers_its_modules_and_a_stored_one_still_opens(tmp_path):
    put(tmp_path / "config.json", {})
    stored = RemoteModel(f"file://{tmp_path}").revision
    put(tmp_path / "checkpoint-1/config.json", {})
    assert RemoteModel(f"file://{tmp_path}").revision == stored
    put(tmp_path / "1_Pooling/config.json", {})
    assert RemoteModel(f"file://{tmp_path}", stored).revision != stored
    with pytest.raises(TokextError, match=r"^model_changed"):
        RemoteModel(f"file://{tmp_path}", json_digest("another"))
