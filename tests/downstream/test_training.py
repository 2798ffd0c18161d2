"""Training steps on a hand-off under transformers 4.57."""

import json

import pytest

from tests.downstream import train_handoff
from tests.downstream.peers import PINS
from tests.pretraining.handoffs import HINDI, assert_only_new_rows_trained, write_handoff


def train(peer, handoff, *options):
    # The Trainer imports `datasets` if it is there, and the project's needs a newer huggingface-hub than 4.57 allows.
    trainer = peer("trainer-4.57", [*PINS["transformers-4.57"], "datasets==3.6.0"])
    result = json.loads(trainer.run(train_handoff.__file__, handoff, HINDI, *options))
    assert result["transformers"].startswith("4.57.")
    return result


def test_the_trainer_changes_nearly_all_weights_and_lowers_the_loss(peer, tmp_path):
    result = train(peer, write_handoff(tmp_path))
    assert result["share_changed"] > 0.99
    assert result["losses"][-1] < result["losses"][0]
    assert result["same_ids_after_saving"]


@pytest.mark.parametrize("tied", [True, False])
def test_peft_trains_exactly_the_new_rows(peer, tmp_path, tied):
    assert_only_new_rows_trained(train(peer, write_handoff(tmp_path, tied=tied), "--new-rows-only"), tied)
