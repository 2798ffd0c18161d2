"""Gemma 3's text models, whose tokenizer has one id more than they have rows."""

import pytest
import torch
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer
from transformers import AutoTokenizer, GemmaTokenizer

from tests.bases.helpers import CALIBRATED, assert_sound, bits_per_byte, resize, score
from tests.extend.helpers import assert_round_trips, backend, dead_by_the_library, run_extend
from tests.init_embeddings.helpers import EMBED, METHODS, edit_tensors, read_json, tensors_of
from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer
from tests.verify.helpers import expect

IMAGE = "<image_soft_token>"


def write_gemma(root):
    model = read_json(write_tokenizer(root / "pieces", "metaspace") / "tokenizer.json")["model"]
    roles = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<unk>", "mask_token": "<unk>"}
    merges = [tuple(merge) for merge in model["merges"]]
    tokenizer = GemmaTokenizer(model["vocab"], merges, extra_special_tokens={"image_token": IMAGE}, **roles)
    tokenizer.save_pretrained(root / "tokenizer")
    return write_model(root / "base", root / "tokenizer", "gemma3_text", tied=True, spare_rows=-1)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_gemma(tmp_path_factory.mktemp("gemma"))


@pytest.mark.parametrize(("method", "keys"), [*((method, {}) for method in METHODS), ("add", CALIBRATED)])
def test_the_image_token_gets_a_row(base, tmp_path, method, keys):
    out = resize(base, tmp_path, method, **keys)
    bpb, model = assert_sound(base, out)
    assert bpb == pytest.approx(bits_per_byte(model, AutoTokenizer.from_pretrained(base)), rel=1e-5)
    (image,) = AutoTokenizer.from_pretrained(out).encode(IMAGE, add_special_tokens=False)
    if not keys:
        torch.testing.assert_close(tensors_of(out)[EMBED][image], tensors_of(base)[EMBED][1:].mean(0))


def test_verify_looks_at_that_row(base, tmp_path):
    out = resize(base, tmp_path)
    edit_tensors(out, lambda tensors: tensors[EMBED][len(tensors_of(base)[EMBED])].zero_())
    expect("new_rows", out, base)


def test_the_base_scores_the_tokens_name_as_text(base, tmp_path):
    texts = [f"a {IMAGE} b {IMAGE}"]
    spelled = AutoTokenizer.from_pretrained(base, split_special_tokens=True)
    assert score(tmp_path, base, texts=texts)[0].num_tokens == len(spelled.encode(texts[0], add_special_tokens=False))


def test_the_real_vocabulary_extends(real_base, corpora, tmp_path):
    corpus = {"path": corpora / "malayalam/news.txt", "samples": 200}
    result = run_extend(real_base("gemma3"), tmp_path, language="malayalam", corpus=corpus, extension_size=300)
    tokenizer = Tokenizer.from_file(str(result.path / "tokenizer.json"))
    assert (tokenizer.get_vocab_size(), tokenizer.token_to_id(IMAGE)) == (262_145 + 300, 262_144)
    # SentencePiece itself is the judge of the ids that must not change.
    english = (corpora / "english/news.txt").read_text().splitlines()[:300]
    expected = SentencePieceProcessor(f"{real_base('gemma3')}/tokenizer.model").encode(english)
    assert [each.ids for each in tokenizer.encode_batch(english, add_special_tokens=False)] == expected


@pytest.mark.slow
@pytest.mark.parametrize(("method", "language"), [("replace", "hindi"), ("expand", "vietnamese"), ("add", "thai")])
def test_the_real_vocabulary_round_trips_and_verifies(real_base, corpora, tmp_path, method, language, monkeypatch):
    monkeypatch.setattr("tokext.stages.extend.extender.check_break_even", lambda *_: None)  # the budget is a toy
    base, corpus = real_base("gemma3"), {"path": corpora / language / "train.jsonl.gz", "samples": 300}
    result = run_extend(base, tmp_path, method=method, language=language, corpus=corpus, extension_size=2000)
    assert result.summary["tokens_spliced"] == 2000
    assert dead_by_the_library(result) == []
    texts = (corpora / language / "news.txt").read_text().split("\n")
    assert_round_trips(Tokenizer.from_file(f"{base}/tokenizer.json"), backend(result.path), texts)
    expect("", result.path, base)


@pytest.mark.slow
def test_the_real_vocabulary_goes_through_every_stage(real_base, tmp_path):
    base = write_model(tmp_path / "base", real_base("gemma3"), "gemma3_text", tied=True, spare_rows=-1)
    out = resize(base, tmp_path)
    learned = Tokenizer.from_file(str(out / "tokenizer.json")).decode(list(range(262_145, 262_165)))
    assert_sound(base, out, texts=[" ".join(learned.split())])
