"""No engine fetches kernels, or runs a model's own code where transformers has the class."""

import pytest
from transformers.integrations import hub_kernels

from tests.tiny_models import edit_json, write_encoder

TEXT = {"corpus": {"path": "sample:hindi", "samples": 20}, "retention_corpus": {"path": "sample:english", "samples": 9}}


@pytest.mark.parametrize("method", ["subword", "calibrated"])
@pytest.mark.parametrize(
    "config",
    [
        {"attn_implementation": "kernels-community/flash-attn2"},
        {"auto_map": {"AutoModel": "own.Model", "AutoModelForCausalLM": "own.Model"}},
    ],
)
def test_code_that_a_config_points_to_is_left_alone(tmp_path, model, init, tokenizers, monkeypatch, method, config):
    fetched = []
    monkeypatch.setattr(hub_kernels, "get_kernel_hub", lambda name, **_: fetched.append(name))
    base, encoder = model("llama", True), write_encoder(tmp_path / "encoder", tokenizers())
    for folder in (base, encoder):
        edit_json(folder / "config.json", **config)
        (folder / "own.py").write_text("raise RuntimeError('this code ran')")
    keys = {"subword": {"input_averaging": "bert_weighted", "bert_model": encoder}, "calibrated": {**TEXT, "tokens": 1}}

    # Only the architecture knows the name of the head that untying adds.
    checkpoint = init(base, method=method, untie=True, trust_remote_code=True, **keys)
    assert (checkpoint.summary["tied"], fetched) == (False, [])
