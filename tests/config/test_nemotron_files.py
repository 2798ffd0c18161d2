"""Config files as the users of Nemotron's steps write them: interpolated, with nulls and unused blocks."""

import pytest

from tokext import EvalInitConfig, ExtendConfig, InitEmbeddingsConfig, TokextError
from tokext.config.reader import read_yaml

PATHS = {"base_model": "a", "extended_tokenizer": "b", "output_dir": "c"}


def read(tmp_path, text):
    (tmp_path / "step.yaml").write_text(text)
    return read_yaml(f"{tmp_path}/step.yaml")


def test_variables_and_other_keys_are_filled_in(tmp_path, monkeypatch):
    monkeypatch.setenv("RUN_DIR", "runs")
    text = "model_id: ${oc.env:NOT_SET,base}\nlanguage: hindi\ncorpus:\n  path: ${oc.env:RUN_DIR}/${language}"
    config = ExtendConfig.parse(read(tmp_path, text))
    assert (config.model_id, config.corpus.path) == ("base", "runs/hindi")
    with pytest.raises(TokextError, match=r"invalid_config_file.*`output_dir`.*NOT_SET"):
        read(tmp_path, "output_dir: ${oc.env:NOT_SET}")


def test_an_all_null_block_is_unset_but_its_keys_are_still_checked():
    keys = {"models": ["a"], "data_file": "b.txt"}
    assert EvalInitConfig.parse(keys | {"corpus": {"path": None, "hf_dataset": None}}).corpus is None
    with pytest.raises(TokextError, match="unknown_key"):
        EvalInitConfig.parse(keys | {"corpus": {"pth": None}})


def test_an_unfinished_block_is_refused_only_when_its_engine_is_chosen():
    blocks = {"subword": {"input_averaging": "gemma_weighted"}, "focus": {"fasttext_url": "cc.hi.300.bin"}}
    assert InitEmbeddingsConfig.parse(PATHS | blocks | {"method": "baseline"}).method == "baseline"
    for method, message in (("subword", "missing_key.*gemma_model"), ("focus", "invalid_value.*fasttext_url")):
        with pytest.raises(TokextError, match=message):
            InitEmbeddingsConfig.parse(PATHS | blocks | {"method": method})
