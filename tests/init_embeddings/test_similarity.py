"""`bert_weighted` and `gemma_weighted` against one text at a time."""

import math
from functools import cache

import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer, BertModel

from tests.init_embeddings.helpers import EMBED, HEAD, edit_tensors
from tests.init_embeddings.oracle import Oracle
from tests.tiny_models import write_encoder, write_model
from tokext.config.engines import SubwordOptions
from tokext.languages import resolve_language


def pooled_states(model_id):
    tokenizer, model = (
        AutoTokenizer.from_pretrained(model_id),
        AutoModel.from_pretrained(model_id).requires_grad_(False),
    )
    return cache(lambda text: model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].double().mean(0))


def pooled_rows(model_id):
    tokenizer = AutoTokenizer.from_pretrained(model_id)
    table = AutoModelForCausalLM.from_pretrained(model_id).get_input_embeddings().weight.detach()
    return lambda text: table[tokenizer.encode(text, add_special_tokens=False)].double().mean(0)


def check(oracle, name, embed, temperature, norm_of=None):
    rows = []
    for id_, pieces in zip(oracle.new_ids, oracle.pieces, strict=True):
        cosines = [
            torch.cosine_similarity(embed(oracle.text(piece)), embed(oracle.new_text(id_)), 0) for piece in pieces
        ]
        scores = [math.exp(cosine / temperature) for cosine in cosines]
        rows.append(oracle.weighted(name, pieces, [score / sum(scores) for score in scores]))
    oracle.check(name, rows, norm_of, atol=1e-6)
    with pytest.raises(AssertionError):  # or the comparison would say nothing of the weights
        oracle.check(name, oracle.subword(name, "uniform"), norm_of, atol=1e-5)


@pytest.fixture
def encoder(tmp_path, tokenizers):
    return write_encoder(tmp_path / "encoder", tokenizers(style="metaspace"))


@pytest.fixture
def forwards(monkeypatch):
    sizes, forward = [], BertModel.forward
    monkeypatch.setattr(
        BertModel, "forward", lambda self, **inputs: sizes.append(len(inputs["input_ids"])) or forward(self, **inputs)
    )
    return sizes


@pytest.mark.parametrize("arm", ["add", "replace"])
def test_miniature_models(model, init, encoder, tokenizers, tmp_path, arm):
    base, decoder = model(), write_model(tmp_path / "decoder", tokenizers(style="metaspace"), "gemma3", True)
    keys = {"input_averaging": "bert_weighted", "output_averaging": "gemma_weighted", "temperature": 0.2}
    oracle = Oracle(
        base, init(base, arm, subword={**keys, "bert_model": encoder, "gemma_model": decoder, "batch_size": 16})
    )

    check(oracle, EMBED, pooled_states(encoder), 0.2, norm_of=oracle.target)
    check(oracle, HEAD, pooled_rows(decoder), 0.2)


@pytest.mark.slow
def test_real_models(model, init, real_base):
    base, encoder, decoder = model(), real_base("xlmr"), real_base("pythia")
    keys = {"input_averaging": "gemma_weighted", "output_averaging": "bert_weighted", "gemma_model": decoder}
    checkpoint = init(base, language="vietnamese", subword={**keys, "input_norm_correction": False, "device": "cpu"})
    oracle = Oracle(base, checkpoint)

    assert checkpoint.summary["options"]["bert_model"] == encoder
    check(oracle, EMBED, pooled_rows(decoder), 0.1)
    check(oracle, HEAD, pooled_states(encoder), 0.1)


def test_the_encoder_sees_each_text_once_in_batches_and_only_if_a_side_uses_it(model, init, encoder, forwards):
    base = model("llama", True)
    keys = {"input_averaging": "bert_weighted", "bert_model": encoder, "batch_size": 16}
    init(base, subword=keys)
    assert forwards == []

    oracle = Oracle(base, init(base, untie=True, subword={**keys, "output_averaging": "bert_weighted"}))
    texts = {*map(oracle.new_text, oracle.new_ids), *(oracle.text(id_) for ids in oracle.pieces for id_ in ids)}
    assert (sum(forwards), len(forwards)) == (len(texts), math.ceil(len(texts) / 16))


@pytest.mark.parametrize(
    ("language", "expected"), [("hindi", "google/muril-base-cased"), (None, "FacebookAI/xlm-roberta-base")]
)
def test_the_language_chooses_the_encoder(language, expected):
    options = SubwordOptions.parse({"input_averaging": "bert_weighted", "gemma_model": "unused"})
    assert options.models(resolve_language(language)) == {"bert_model": expected}


def test_a_model_that_cannot_serve_is_refused(model, refused, encoder, tmp_path, monkeypatch):
    base, keys = model(), {"input_averaging": "bert_weighted", "bert_model": encoder}
    refused("model_not_found", base, subword={**keys, "bert_model": tmp_path / "gone"})
    refused("device_unavailable", base, subword={**keys, "device": "cuda:99"})

    def cramped(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(BertModel, "forward", cramped)
    refused("oom_during_init", base, subword=keys)
    edit_tensors(encoder, lambda tensors: tensors.pop("bert.embeddings.word_embeddings.weight"))
    assert "word_embeddings" in refused("unusable_auxiliary_model", base, subword=keys)
    keys = {"input_averaging": "gemma_weighted", "gemma_model": encoder}
    (encoder / "model.safetensors").unlink()
    assert "`subword.gemma_model`" in refused("unusable_auxiliary_model", base, subword=keys)
