"""The settings in handoff.json, used as docs/pretraining.md says, with the real Trainer and PEFT."""

import json

import pytest
from transformers import AutoConfig

from tests.downstream.train_handoff import train
from tests.pretraining.handoffs import HINDI, assert_only_new_rows_trained, write_handoff

TEXT = HINDI.read_text("utf-8")[:1000]


@pytest.fixture(scope="module")
def handoff(tmp_path_factory):
    return write_handoff(tmp_path_factory.mktemp("job"))


def test_a_small_adamw_step_changes_nearly_all_weights_of_a_bfloat16_checkpoint(handoff, tmp_path):
    assert train(handoff, TEXT)["share_changed"] > 0.99
    manifest = json.loads(handoff.read_text())
    assert manifest["hf_trainer"]["arguments"] == {"bf16": True}
    manifest["hf_trainer"]["model"]["dtype"] = "bfloat16"
    (tmp_path / "handoff.json").write_text(json.dumps(manifest))
    assert train(tmp_path / "handoff.json", TEXT)["share_changed"] < 0.5


@pytest.mark.parametrize(("architecture", "tied"), [("llama", True), ("llama", False), ("gpt_neox", False)])
def test_peft_trains_exactly_the_new_rows(tmp_path, architecture, tied):
    result = train(write_handoff(tmp_path, architecture, tied), TEXT, new_rows_only=True)
    assert_only_new_rows_trained(result, tied)


def test_megatron_bridge_and_nemotron_get_the_checkpoints_rows_and_tokenizer(handoff):
    manifest = json.loads(handoff.read_text())
    folder, bridge = str(handoff.with_name("checkpoint")), manifest["megatron_bridge"]
    assert bridge["model"]["vocab_size"] == AutoConfig.from_pretrained(folder).vocab_size > manifest["vocab_size"]
    assert bridge["tokenizer"].get("use_tokenizer_vocab_size") is False
    assert bridge["tokenizer"]["tokenizer_model"] == manifest["nemotron_data_prep"]["tokenizer"]["model"] == folder
