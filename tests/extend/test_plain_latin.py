"""A language that is written in ASCII letters: every option and engine works, or is refused by name."""

import pytest

import tokext
from tests.extend.helpers import backend, fertility, run_extend, sample
from tests.tiny_models import write_model

ENGLISH = {"language": "english", "corpus": {"path": "sample:english"}, "extension_size": 40}
CALIBRATED = {"corpus": ENGLISH["corpus"], "retention_corpus": {"path": "sample:hindi"}, "tokens": 1000}


@pytest.fixture(scope="module")
def paths(bases, tmp_path_factory):
    folder = tmp_path_factory.mktemp("english")
    base = write_model(folder / "base", bases["specials_first"])
    return {"base_model": base, "extended_tokenizer": run_extend(base, folder, **ENGLISH).path}


def initialize(paths, folder, keys):
    return tokext.init_embeddings(tokext.InitEmbeddingsConfig.parse({**paths, "output_dir": folder / "out", **keys}))


@pytest.mark.parametrize("keys", [{"method": "replace"}, {"target_script_only": True}])
def test_options_that_need_a_script_are_refused(bases, tmp_path, keys):
    with pytest.raises(tokext.TokextError, match="needs_own_script"):
        run_extend(bases["gpt2"], tmp_path, **ENGLISH, **keys)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("method", ["add", "expand"])
def test_the_other_methods_shorten_the_text_without_a_warning_of_a_foreign_corpus(bases, tmp_path, caplog, method):
    result = run_extend(bases["gpt2"], tmp_path, **ENGLISH, method=method)
    assert fertility(backend(result.path), sample("english")) < fertility(backend(bases["gpt2"]), sample("english"))
    assert "mostly not in the script" not in caplog.text


@pytest.mark.parametrize(
    "keys",
    [
        {"method": "baseline", "baseline": {"mode": "mean_all"}},
        {"method": "subword"},
        {"method": "focus", "focus": {"candidate_pool": "all", "corpus": ENGLISH["corpus"], "dimensions": 8}},
        pytest.param({"method": "calibrated", "calibrated": CALIBRATED}, marks=pytest.mark.slow),
    ],
    ids=lambda keys: keys["method"],
)
def test_engines_give_a_checkpoint_that_verifies(paths, tmp_path, keys):
    checkpoint = initialize(paths, tmp_path, keys)
    report = tokext.verify(tokext.VerifyConfig.parse({"path": checkpoint.path, "base": paths["base_model"]}))
    assert [check for check in report.checks if check.status == "fail"] == []


@pytest.mark.parametrize("keys", [{"method": "baseline", "baseline": {"mode": "mean_target"}}, {"method": "focus"}])
def test_engines_that_need_the_scripts_rows_say_so(paths, tmp_path, keys):
    with pytest.raises(tokext.TokextError, match=r"no_target_rows.*english"):
        initialize(paths, tmp_path, keys)
