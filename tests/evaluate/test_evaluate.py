import json

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer, ByT5Tokenizer, PreTrainedTokenizerFast

from tests.tiny_tokenizers import TRAINING_TEXT, write_tokenizer
from tokext import EvaluateConfig, TokextError, evaluate
from tokext.artifacts import ModelRef
from tokext.stages.evaluate import stage
from tokext.tokenizer.load import LoadedTokenizer, load_tokenizer

TEXTS = [*TRAINING_TEXT[:6], "  two  spaces,\ta tab\nand a line "]


@pytest.fixture
def corpus(tmp_path):
    path = tmp_path / "corpus.jsonl"
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    return {"path": str(path)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("tokenizer"), "specials_last")


def run(**keys):
    return evaluate(EvaluateConfig.parse(keys))


def encode(folder):
    return AutoTokenizer.from_pretrained(folder)(TEXTS, add_special_tokens=False)["input_ids"]


def test_report(folder, corpus, tmp_path, capsys):
    report = run(tokenizer=folder, corpus=corpus, output=tmp_path / "new/report.json", batch_size="2")
    ids, vocab_size = encode(folder), len(AutoTokenizer.from_pretrained(folder))
    tokens, used = sum(map(len, ids)), len({i for document in ids for i in document})
    words, chars = len(" ".join(TEXTS).split()), len("".join(TEXTS))
    written = json.loads((tmp_path / "new/report.json").read_text())
    assert written == report.model_dump()
    assert written.pop("elapsed_sec") >= 0
    assert written.pop("corpus_stats")["docs"] == len(TEXTS)
    assert written == {
        "format_version": 1,
        "label": str(folder),
        "tokenizer": str(folder),
        "vocab_size": vocab_size,
        "fix_mistral_regex": False,
        "eval_corpus": corpus,
        "fertility_definition": "sum(tokens)/sum(words)",
        "headline_metric": "fertility",
        "totals": {"docs": len(TEXTS), "words": words, "tokens": tokens, "chars": chars},
        "metrics": {
            "fertility": tokens / words,
            "chars_per_token": chars / tokens,
            "unique_tokens_used": used,
            "vocab_coverage": used / vocab_size,
        },
    }
    assert capsys.readouterr().out == ""


@pytest.fixture
def measure(tmp_path, monkeypatch):
    """`evaluate` with a tokenizer that is already loaded."""

    def measure(tokenizer, texts=TEXTS, **keys):
        monkeypatch.setattr(stage, "load_as_written", lambda _: tokenizer)
        path = tmp_path / "texts.jsonl"
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        return run(tokenizer="name", label="label", corpus={"path": path, **keys})

    return measure


def test_stored_truncation_padding_and_dropout_are_ignored_and_left_alone(folder, measure):
    tokenizer = load_tokenizer(ModelRef(str(folder)))
    backend = tokenizer.hf.backend_tokenizer
    backend.enable_truncation(2)
    backend.enable_padding(length=500)
    backend.model.dropout = 0.5
    report = measure(tokenizer)
    assert report.totals.tokens == sum(map(len, encode(folder)))
    assert (report.tokenizer, report.label) == ("name", "label")
    assert backend.truncation["max_length"] == 2


@pytest.mark.parametrize("kind", ["wordpiece", "unigram"])
def test_tokenizers_that_are_not_bpe(kind, corpus, tmp_path):
    if kind == "wordpiece":
        backend = Tokenizer(models.WordPiece(unk_token="?"))
        backend.normalizer, backend.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer(special_tokens=["?"], show_progress=False)
    else:
        backend = Tokenizer(models.Unigram())
        backend.pre_tokenizer = pre_tokenizers.Metaspace()
        trainer = trainers.UnigramTrainer(special_tokens=["?"], unk_token="?", show_progress=False)
    backend.train_from_iterator(TRAINING_TEXT, trainer)
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(tmp_path / kind)
    assert run(tokenizer=tmp_path / kind, corpus=corpus).totals.tokens == sum(map(len, encode(tmp_path / kind)))


def test_a_tokenizer_written_in_python(measure):
    report = measure(LoadedTokenizer(ByT5Tokenizer(), False))
    assert report.totals.tokens == len("".join(TEXTS).encode())


def test_text_without_spaces_leads_with_characters_per_token(folder, measure):
    report = measure(load_tokenizer(ModelRef(str(folder))), ["แม่น้ำไหลผ่านเมืองเล็ก"])
    assert report.headline_metric == "chars_per_token"


def test_no_words(folder, measure):
    with pytest.raises(TokextError, match=r"^empty_corpus.*holds no words"):
        measure(load_tokenizer(ModelRef(str(folder))), [" \nriver"], max_doc_chars=2)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("corpus_source_unset", lambda corpus: {"corpus": None}),
        ("missing_data_file", lambda corpus: {"corpus": {"path": corpus["path"] + ".gone"}}),
        ("wrong_text_field", lambda corpus: {"corpus": {**corpus, "text_field": "body"}}),
        ("empty_corpus", lambda corpus: {"corpus": {**corpus, "skip_docs": 99}}),
        ("model_not_found", lambda corpus: {"tokenizer": "./gone"}),
        ("output_not_writable", lambda corpus: {"output": corpus["path"] + "/report.json"}),
        ("invalid_value", lambda corpus: {"batch_size": 0}),
    ],
)
def test_bad_input_keeps_the_earlier_report(folder, corpus, tmp_path, name, change):
    output = tmp_path / "report.json"
    output.write_text('{"fertility_definition": "earlier"}')
    with pytest.raises(TokextError, match=f"^{name}"):
        run(**{"tokenizer": folder, "corpus": corpus, "output": output, **change(corpus)})
    assert output.read_text() == '{"fertility_definition": "earlier"}'
