import shutil

import pytest
from huggingface_hub import ModelCard

from tests.golden.stored import V1
from tokext.checkpoint.card import write_card

BASE = "---\nlicense: other\nlicense_name: '<img src=x> [a](b)'\nlanguage: en\ndatasets: [old]\n---\nBy the authors.\n"


@pytest.fixture
def folder(tmp_path):
    shutil.copy(V1 / "checkpoint" / "init_summary.json", tmp_path)
    return tmp_path


def test_the_card_names_the_first_base_and_every_language_and_keeps_the_credit(folder):
    (folder / "README.md").write_text(BASE)
    write_card(folder, "org/base", ["hindi"])
    assert "needs continued pretraining" in ModelCard.load(folder / "README.md").text
    write_card(folder, "models:/name/1", ["thai", "devanagari"], trained=True)
    card = ModelCard.load(folder / "README.md")
    assert (card.data.base_model, card.data.language, card.data.license) == ("org/base", ["en", "hi", "th"], "other")
    assert r"\<img src=x\> \[a\](b)" in card.text and "needs continued" not in card.text and not card.data.datasets
    assert (folder / "README.base.md").read_text() == BASE


@pytest.mark.parametrize("card", [None, b"---\n[: broken\n---\n", b"---\n- a list\n---\n", b"\xff\xfe"])
def test_a_base_needs_no_readable_card(folder, card):
    if card:
        (folder / "README.md").write_bytes(card)
    write_card(folder, "s3://key:secret@bucket/base/", ["hindi"])
    assert ModelCard.load(folder / "README.md").data.base_model == "base"
