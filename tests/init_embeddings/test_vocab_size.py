"""A checkpoint whose new rows lie among the old ones."""

import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokext
from tests.extend.helpers import run_extend
from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer
from tests.train.helpers import HINDI, train, weights

TABLES = ("model.embed_tokens.weight", "lm_head.weight")
ENGINES = {
    "subword": {},
    "baseline": {},
    "focus": {"corpus": HINDI},
    "calibrated": {"corpus": HINDI, "retention_corpus": {"path": "sample:english"}, "tokens": 512},
}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    return write_model(folder / "model", write_tokenizer(folder / "tokenizer", "specials_last"))


def build(base, folder, method="subword", budget=60, size=384, **keys):
    tokenizer = run_extend(base, folder, vocab_size=size, extension_size=budget, **keys).path
    keys = {"base_model": base, "extended_tokenizer": tokenizer, "output_dir": folder / "model", "method": method}
    return tokext.init_embeddings(tokext.InitEmbeddingsConfig.parse(keys | {method: ENGINES[method]}))


def ids_in(ranges):
    return [id_ for start, end in ranges for id_ in range(start, end)]


@pytest.mark.parametrize(("method", "budget"), [*((method, 60) for method in ENGINES), ("calibrated", 0)])
def test_survivors_keep_their_rows_and_the_rest_are_new(base, tmp_path, method, budget):
    checkpoint = build(base, tmp_path, method, budget)
    before, after = (AutoTokenizer.from_pretrained(folder).get_vocab() for folder in (base, checkpoint.path))
    old, new = weights(base), weights(checkpoint.path)
    survivors = list(before.keys() & after.keys())
    for name in TABLES:
        assert len(new[name]) == 384
        assert torch.equal(
            old[name][[before[each] for each in survivors]], new[name][[after[each] for each in survivors]]
        )
    assert ids_in(checkpoint.summary["new_row_ranges"]) == sorted(after[each] for each in after.keys() - before.keys())
    assert checkpoint.summary["new_rows"] is None
    card = (checkpoint.path / "README.md").read_text()
    assert (f"removed {len(before) - len(survivors)}," in card, "needs continued" in card) == (True, budget > 0)
    assert AutoModelForCausalLM.from_pretrained(checkpoint.path).config.eos_token_id == after["</s>"] != before["</s>"]
    assert tokext.verify(tokext.VerifyConfig.parse({"path": checkpoint.path, "base": base})).faults == []


@pytest.mark.parametrize("budget", [60, 0])
def test_training_moves_exactly_the_new_rows(base, tmp_path, budget, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    checkpoint = build(base, tmp_path, budget=budget)
    before, after = weights(checkpoint.path), weights(train(checkpoint.path, tmp_path / "trained").path)
    moved = (before["lm_head.weight"] != after["lm_head.weight"]).any(1).nonzero().flatten().tolist()
    assert moved == ids_in(checkpoint.summary["new_row_ranges"])
    assert any(not torch.equal(before[name], after[name]) for name in before)


def test_every_earlier_generation_of_new_tokens_is_spared(base, tmp_path):
    model, vocabularies = base, [AutoTokenizer.from_pretrained(base).get_vocab()]
    for language, text in (("hindi", "नमस्ते दुनिया"), ("ukrainian", "це нещо інше"), ("thai", "ภาษาไทย")):
        (corpus := tmp_path / f"{language}.jsonl").write_text(json.dumps({"text": text}))
        keys = {"language": language, "corpus": {"path": corpus}}
        model = build(model, tmp_path / language, budget=8, size="base", **keys).path
        vocabularies.append(AutoTokenizer.from_pretrained(model).get_vocab())
    assert len(vocabularies[-1].keys() - vocabularies[0].keys()) == 24
    assert len(vocabularies[-1]) == len(vocabularies[0])


def test_other_programs_summaries_in_the_base_are_passed_over(base, tmp_path):
    own = shutil.copytree(base, tmp_path / "base")
    (own / "summary.json").write_text("[1, 2]")
    (own / "init_summary.json").write_text('{"loss": 3}')
    assert build(own, tmp_path).summary["earlier_row_ranges"] == []
