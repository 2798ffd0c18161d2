"""`register`, `versions` and `clean` on versions as 01b7f4d stored them."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.golden.stored import V1, restore_versions
from tests.tiny_models import edit_json
from tokext.cli.main import main
from tokext.registry.comparison import Contender
from tokext.registry.promotion import Promotion
from tokext.registry.versions import local_path

KEPT = f"retention_corpus.path={V1}/english.txt"


@pytest.fixture
def name(store, add_version):
    yield (name := restore_versions(store, V1, 2))
    store.delete_registered_model(name)


@pytest.fixture
def trained(tmp_path):
    folder = shutil.copytree(V1 / "registry/1", tmp_path / "checkpoint-2")
    weights = {name: tensor * 1.01 for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.fixture
def tokext(capsys):
    def run(*arguments):
        capsys.readouterr()
        code, printed = main([*map(str, arguments), "--json"]), capsys.readouterr()
        return printed.err.splitlines()[-1].partition(":")[0] if code else json.loads(printed.out)

    return run


def test_an_old_version_is_a_parent_whose_ids_and_files_are_then_kept(name, store, trained, tokext, tmp_path):
    old = Contender(store, store.get_model_version(name, "2"))
    assert [Promotion(old, "off").judge_ids(key)[0].status for key in ("auto", True, False)] == ["skip", "fail", "skip"]

    keys = [f"parent=models:/{name}@ready", f"eval_corpus.path={V1}/hindi_eval.txt"]
    assert tokext("register", trained, *keys) == "missing_data_file"  # its run names `english.txt`, in another folder
    report = tokext("register", trained, *keys, KEPT, "gates.max_trained_retention_bpb_ratio=1.1")
    assert (report["model_uri"], report["parent"]) == (f"models:/{name}/3", f"models:/{name}/1")
    assert list(report["bpb"]["hindi"]) == ["base", "parent", "trained"]
    stored = local_path(store.get_model_version(name, "3").source) / "model.safetensors"
    assert not stored.samefile(trained / "model.safetensors")  # the trainer may write there again
    assert Promotion(old, "off").judge_ids("auto")[0].status == "fail"
    manifest = tokext("handoff", f"models:/{name}@trained", f"output_dir={tmp_path}/job")
    assert (manifest["parent"], manifest["compatible_versions"]) == (f"models:/{name}/1", [1, 3])
    listed = [(each["kind"], each["aliases"], each["languages"]) for each in tokext("versions", name)]
    assert listed[::2] == [("extended", ["ready"], ["hindi"]), ("trained", ["trained"], ["hindi"])]

    def kept(*numbers):
        release = ",".join(f"models:/{name}/{number}" for number in numbers)
        found = tokext("clean", f"name={name}", f"release=[{release}]")["checkpoints"]
        return {each["name"][-1]: each["kept_because"] for each in found if each["kept_because"]}

    for alias in ("ready", "candidate", "trained"):
        store.delete_registered_model_alias(name, alias)
    store.delete_model_version_tag(name, "3", "tokext.handed_off")
    assert kept(1).keys() == {"1", "3"} and kept(1)["1"] == f"an ancestor of models:/{name}/3"
    assert kept(1, 3) == {}


def test_bad_input_is_named_and_leaves_the_registry_as_it_was(name, store, trained, tokext):
    def register(*keys, parent=1):
        return tokext("register", trained, f"parent=models:/{name}/{parent}", KEPT, *keys)

    def state():
        runs = store.search_runs([store.get_experiment_by_name("tokext").experiment_id])
        return len(runs), len(store.search_model_versions()), store.get_registered_model(name).aliases

    before, weights, spec = state(), trained / "model.safetensors", trained / "tokenizer.json"
    assert register(parent=2) == "tokenizer_changed"
    assert register(parent=9) == "unknown_model_version"
    assert register("alias=ready") == "invalid_value"
    assert tokext("versions", "no-such-model") == "unknown_model_version"
    tensors = load_file(weights)
    save_file({name: torch.full_like(each, torch.nan) for name, each in tensors.items()}, weights, {"format": "pt"})
    assert register() == "non_finite_loss"
    save_file({name: each for name, each in tensors.items() if "mlp" not in name}, weights, {"format": "pt"})
    assert register() == "missing_weights"
    weights.write_bytes(weights.read_bytes()[:-100])
    assert register() == "unreadable_weights"
    edit_json(spec, pre_tokenizer={"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True})
    assert register() == "tokenizer_changed"
    spec.unlink()
    shutil.copy(V1 / "registry/1/model.safetensors", weights)
    assert register(f"eval_corpus.path={V1}/hindi_eval.txt") == "wrong_parent"
    store.set_model_version_tag(name, "1", "tokext.cleaned", "today")
    assert register() == "version_cleaned"
    assert state() == before
