import pytest

import tokext
from tests.golden.stored import V1, contents
from tokext.artifacts import ModelRef
from tokext.errors import TokextError
from tokext.registry import model_source
from tokext.registry.versions import CLEANED_TAG, DIGEST_TAG, local_path, pinned_uri
from tokext.storage import hub


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_uri_gives_the_registered_files(add_version, store, monkeypatch, is_remote):
    version = add_version("registry/1").version
    store.set_registered_model_alias(version.name, "ready", version.version)
    if is_remote:
        monkeypatch.setattr(model_source, "local_path", lambda uri: None)
    model = ModelRef(f"models:/{version.name}@ready")
    assert model_source.pin_version(model.model_id) == (pinned_uri(version), version.tags[DIGEST_TAG])
    assert hub.read_model_config(model)["model_type"] and not list(hub.local_folder(model).glob("*.safetensors"))
    size, sizes = (V1 / "registry/1/model.safetensors").stat().st_size, hub.weight_sizes(model)
    assert (sizes.total_bytes, sizes.missing_bytes) == (size, size * is_remote)
    folder = hub.fetch_model(model)
    assert contents(folder) == contents(V1 / "registry/1")
    assert (folder / "model.safetensors").is_symlink() != is_remote
    (folder / "config.json").write_text("{}")
    (folder / "model.safetensors").unlink()
    assert contents(hub.fetch_model(model)) == contents(V1 / "registry/1")


@pytest.mark.parametrize("fault", ["model.safetensors", "tokenizer.json", "cleaned", "unknown"])
def test_a_version_that_is_not_whole_is_a_named_error(add_version, store, fault):
    version = add_version("registry/1").version
    uri, error = pinned_uri(version), "checkpoint_corrupt"
    if fault == "cleaned":
        store.set_model_version_tag(version.name, version.version, CLEANED_TAG, "today")
        error = "version_cleaned"
    elif fault == "unknown":
        uri, error = f"models:/{version.name}@trained", "unknown_model_version"
    else:
        if fault == "model.safetensors":
            hub.fetch_model(ModelRef(uri))  # a link that was checked once is not trusted for ever
        path = local_path(version.source) / fault
        path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    with pytest.raises(TokextError, match=f"^{error}"):
        hub.fetch_model(ModelRef(uri))


def test_the_stages_take_a_uri_for_a_tokenizer_or_a_checkpoint(add_version, tmp_path):
    uri = pinned_uri(add_version("registry/2").version)
    keys = {"base_model": V1 / "base", "extended_tokenizer": uri, "output_dir": tmp_path / "again"}
    summary = tokext.init_embeddings(tokext.InitEmbeddingsConfig.parse(keys)).summary
    assert (summary["language"], summary["arm"]) == ("hindi", "replace")
    report = tokext.verify(tokext.VerifyConfig.parse({"path": uri, "base": V1 / "base"}))
    assert {check.name: check.status for check in report.checks}["surviving_rows"] == "pass"
