"""A program written against the release still finds its names, arguments, commands, keys and error names."""

import json
from importlib import import_module
from importlib.util import find_spec

import pytest
import yaml
from zenml.pipelines.pipeline_definition import Pipeline

import tokext
from tests.golden.stored import V1, stored
from tests.golden.surface import REQUIRED, key_rows, parameters, source_text
from tokext.cli.main import main

SURFACE = stored("surface.json")
CONFIGS = {"extend": "ExtendConfig", "init_embeddings": "InitEmbeddingsConfig", "eval_init": "EvalInitConfig"}
# Defaults that gave a wrong result. `CHANGELOG.md` has the upgrade step for each.
CHANGED_DEFAULTS = {"run": {"retention_corpus"}, "sweep": {"retention_corpus"}}
OLD_SPELLINGS = {
    "init_embeddings": {
        "dtype": ["fp32", "fp16", "bf16"],
        "baseline.mode": ["mean_hindi"],
        "focus.candidate_pool": ["hindi"],
        "subword.input_hindi_norm": [False],
        "subword.output_hindi_norm": [True],
    },
    "eval_init": {"dtype": ["fp32", "fp16", "bf16"]},
}


def positional(signature):
    return [name for name, parameter in signature.items() if parameter["kind"].startswith("POSITIONAL")]


@pytest.mark.parametrize("name", SURFACE["api"])
def test_a_public_name_takes_every_call_that_it_took(name):
    assert name in tokext.__all__
    old, new = SURFACE["api"][name], parameters(getattr(tokext, name))
    assert positional(new)[: len(positional(old))] == positional(old)
    assert old.keys() - new.keys() == set()
    for key, parameter in new.items():
        before = old.get(key, {"kind": parameter["kind"], "default": None})
        assert parameter["kind"] in (before["kind"], "POSITIONAL_OR_KEYWORD"), key
        if before["default"] in (None, "None", "optional"):
            assert parameter["default"] != REQUIRED or parameter["kind"].startswith("VAR_"), key
        elif before["default"] != REQUIRED:
            assert parameter["default"] == before["default"], key


@pytest.mark.parametrize("name", SURFACE["defaults"])
def test_a_command_keeps_its_keys_and_their_defaults(name):
    for spelling in (name, name.replace("_", "-")):
        with pytest.raises(SystemExit, match="0"):
            main([spelling, "--help"])
    old, new = SURFACE["defaults"][name], {key: row[0] for key, row in key_rows().get(name, {}).items()}
    assert old.keys() - new.keys() == set()
    values = {key: default for key, default in old.items() if default not in ("", REQUIRED)}
    values = {key: default for key, default in values.items() if key not in CHANGED_DEFAULTS.get(name, ())}
    assert {key: new[key] for key in values} == values
    # A key inside a new block may be required once that block is given.
    blocks = {key.rpartition(".")[0] for key in old}
    required = [key for key, default in new.items() if default == REQUIRED and key.rpartition(".")[0] in blocks]
    assert [key for key in required if old.get(key) != REQUIRED] == []


@pytest.mark.parametrize("name", CONFIGS)
def test_a_stage_takes_every_choice_and_old_spelling(name):
    keys = yaml.safe_load((V1 / "configs" / f"{name}.yaml").read_text("utf-8"))
    if name == "init_embeddings":
        keys["calibrated"] = {"corpus": {"path": "hindi.txt"}, "retention_corpus": {"path": "english.txt"}}
    for key, values in [*SURFACE["choices"][name].items(), *OLD_SPELLINGS.get(name, {}).items()]:
        block, _, leaf = key.rpartition(".")
        for value in values:
            change = {block: {leaf: value}} if block else {leaf: value}
            if value == "gemma_weighted":
                change[block]["gemma_model"] = "base"
            assert isinstance(getattr(tokext, CONFIGS[name]).parse(keys | change), getattr(tokext, CONFIGS[name]))


def test_each_language_keeps_its_profile_and_its_fields(capsys):
    assert main(["languages", "--json"]) == 0
    profiles = json.loads(capsys.readouterr().out)
    assert [name for name, fields in SURFACE["languages"].items() if set(fields) - set(profiles.get(name, ()))] == []


def test_each_error_name_is_still_in_the_source():
    text = source_text()
    assert [name for name in SURFACE["errors"] if f'"{name}"' not in text] == []


def test_a_caught_error_has_its_name():
    with pytest.raises(tokext.TokextError, match=r"^corpus_source_unset: ") as caught:
        tokext.ExtendConfig.parse({"model_id": "base"})
    assert caught.value.name == "corpus_source_unset"


def test_the_import_paths_that_the_docs_name_resolve():
    # Stored crontab lines run `python -m tokext`.
    names = ["pipelines", "steps", "materializers", "artifacts", "sweep.artifacts", "__main__"]
    assert [name for name in names if not find_spec(f"tokext.{name}")] == []
    assert isinstance(import_module("extend_and_eval"), Pipeline)  # as `zenml pipeline run extend_and_eval` needs
