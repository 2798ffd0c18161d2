"""The report, the caps, and what is refused."""

import json
import shutil
import weakref

import pytest
import torch
from tokenizers import Tokenizer, pre_tokenizers, processors
from transformers import AutoTokenizer

from tests.eval_init.oracles import NUM_BYTES, TEXTS, edit_weights, loop_bpb
from tests.tiny_models import edit_json, write_model
from tests.tiny_tokenizers import STYLES, write_tokenizer
from tokext import CorpusConfig, EvalInitConfig, TokextError
from tokext.artifacts import Documents, ModelRef
from tokext.config.eval_init import ScoringOptions
from tokext.corpus.reader import Corpus
from tokext.inference.loading import CheckedModel
from tokext.inference.placement import Placement, choose_placement
from tokext.inference.windows import encode_text
from tokext.stages.eval_init import REFERENCE_LABEL, score_model
from tokext.stages.eval_init.stage import unique_labels
from tokext.tokenizer.load import load_tokenizer


@pytest.fixture
def loads(monkeypatch):
    """A weak reference to each model loaded. Loading fails while an earlier one is alive."""
    references, load = [], CheckedModel.load

    def spy(*arguments):
        assert not any(reference() for reference in references)
        model = load(*arguments)
        references.append(weakref.ref(model))
        return model

    monkeypatch.setattr(CheckedModel, "load", spy)
    return references


@pytest.fixture
def copy(model, tmp_path):
    return shutil.copytree(model, tmp_path / "copy")


def test_models_share_the_bytes_and_the_shortest_context(model, run, score, data_file, tmp_path, loads, capsys):
    short = write_model(tmp_path / "short", write_tokenizer(tmp_path / "t", "metaspace"), "gpt2", n_positions=24)
    report = run(short, base_model=model, output_json=tmp_path / "report.json")
    written = json.loads((tmp_path / "report.json").read_text())
    assert written == report.model_dump()
    assert list(written.pop("results")) == [REFERENCE_LABEL, "short"]
    assert written.pop("corpus_stats")["docs"] == len(TEXTS)
    assert written == {
        "format_version": 1,
        "data_file": data_file,
        "max_docs": -1,
        "max_tokens": -1,
        "max_length": 24,
        "stride": 24,
        "dtype": "float32",
        "device": "cpu",
        "probe": None,
        "passage_bytes": None,
    }
    assert {result.num_bytes for result in report.results.values()} == {NUM_BYTES}
    assert report.results[REFERENCE_LABEL] == score(model, max_length=24)
    assert capsys.readouterr().out == ""


def test_score_model_loads_once_for_all_sets(model, score, loads):
    texts = {"target": Documents(TEXTS, {"path": "a.txt"}), "retention": Documents(["b"], {"hf_dataset": "org/b"})}
    options = ScoringOptions.parse({"max_docs": "3", "device": "cpu"})
    scores = score_model(ModelRef(str(model)), "ours", texts, options)
    reports = {name: each.report for name, each in scores.items()}
    assert len(loads) == 1
    assert [report.data_file for report in reports.values()] == ["a.txt", "org/b"]
    assert reports["target"].results == {"ours": score(model, max_docs=3)}
    assert reports["retention"].results["ours"].num_bytes == 1
    alone = score_model(ModelRef(str(model)), "ours", {text: Documents([text], {}) for text in TEXTS[:3]}, options)
    assert scores["target"].bits == pytest.approx([each.bits[0] for each in alone.values()], rel=1e-5)


def test_labels():
    paths = ["org/name", "out/add/init/", "out/replace/init", "a", "./a"]
    assert unique_labels(paths) == ["name", "add/init", "replace/init", "a", "a (2)"]


def test_a_corpus_block_selects_the_same_documents(model, score, data_file):
    flat = score(model, skip_docs=1, max_docs=2)
    assert (flat.num_docs, flat.num_bytes) == (2, len("".join(TEXTS[1:3]).encode()))
    assert score(model, data_file=None, corpus={"path": data_file, "skip_docs": 1, "samples": 5}, max_docs=2) == flat


@pytest.mark.parametrize(("diversify", "expected"), [(True, ["a", "b" * 10]), (False, ["a", "a" * 2])])
@pytest.mark.parametrize("samples", [None, 0, 5])
def test_max_docs_follows_diversify(model, score, tmp_path, diversify, expected, samples):
    (tmp_path / "0.txt").write_text("a\naa\naaa")
    (tmp_path / "1.txt").write_text("bbbbbbbbbb\nb\nb")
    result = score(
        model, data_file=None, corpus={"path": tmp_path, "samples": samples, "diversify": diversify}, max_docs=2
    )
    assert (result.num_docs, result.num_bytes) == (2, len("".join(expected)))


def test_skip_docs_passes_over_what_samples_selects(model, score, tmp_path):
    (tmp_path / "0.txt").write_text("a\naa")
    (tmp_path / "1.txt").write_text("bbbb\nbbbbbbbb")
    assert list(Corpus(CorpusConfig.parse({"path": tmp_path, "samples": 2}))) == ["a", "bbbb"]
    assert score(model, data_file=tmp_path, skip_docs=2).num_bytes == len("aa" + "bbbbbbbb")


def test_both_caps_give_every_model_the_same_bytes(model, run, tmp_path):
    other = write_model(tmp_path / "other", write_tokenizer(tmp_path / "t", "gpt2", ["no merge helps here"]))
    assert run(model, other, max_docs=2, max_tokens=9999).results == run(model, other, max_docs=2).results
    # The other tokenizer spends a token on nearly every byte.
    first, second = run(model, other, max_docs=2, max_tokens=120).results.values()
    assert first.num_tokens < second.num_tokens == 120
    assert first.num_bytes == second.num_bytes
    opening = [TEXTS[0], TEXTS[1][: first.num_bytes - len(TEXTS[0])]]
    assert first.bpb == pytest.approx(loop_bpb(model, 256, 256, opening), rel=1e-5)
    apart = run(model, other, max_docs=2, max_tokens=120, allow_token_cap_comparison=True).results
    assert apart[model.name].num_bytes > apart["other"].num_bytes


def test_a_base_is_scored_with_the_pattern_of_its_file(tmp_path, score):
    """As with SmolLM2, `GPT2Tokenizer` drops the file's splitter of digits."""
    folder = write_model(tmp_path / "base", write_tokenizer(tmp_path / "t", "gpt2"))
    backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(True), backend.pre_tokenizer])
    backend.save(str(folder / "tokenizer.json"))
    edit_json(folder / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    (tmp_path / "year.txt").write_text(text := "In 1921")
    expected = len(backend.encode(text).ids)
    assert expected > len(AutoTokenizer.from_pretrained(folder).encode(text))
    assert score(folder, data_file=tmp_path / "year.txt").num_tokens == expected
    reports = score_model(
        ModelRef(str(folder)), "base", {"target": Documents([text], {})}, ScoringOptions(device="cpu")
    )
    assert reports["target"].report.results["base"].num_tokens == expected


def test_eos_stands_in_for_a_missing_bos(model, copy, score):
    edit_json(copy / "tokenizer_config.json", bos_token=None, eos_token="<s>")
    assert score(copy) == score(model)


@pytest.mark.parametrize("style", STYLES)
def test_a_token_cap_counts_the_bytes_of_the_tokens_scored(style, tmp_path):
    tokenizer = load_tokenizer(ModelRef(str(write_tokenizer(tmp_path, style))))
    tokenizer.hf.backend_tokenizer.post_processor = processors.ByteLevel(trim_offsets=True)
    texts = ["the river", "है  the 😀 ज़मीन   winter"]
    whole = encode_text(tokenizer, texts, 0, -1)
    for cap in range(1, whole.num_tokens + 2):
        encoded = encode_text(tokenizer, texts, 0, cap)
        decoded = [tokenizer.hf.decode(ids[1:].tolist()) for ids in encoded.passages]
        assert all(text.startswith(opening) for text, opening in zip(texts, decoded, strict=False))
        assert encoded.num_bytes == len("".join(decoded).encode())
        assert cap - 4 <= encoded.num_tokens == sum(len(ids) - 1 for ids in encoded.passages) <= cap


def test_a_token_cap_scores_an_opening_and_reads_no_further(model, run, score, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(model)
    (tmp_path / "opening.txt").write_text(tokenizer.decode(tokenizer.encode(TEXTS[0], add_special_tokens=False)[:5]))
    report = run(model, base_model=model, max_tokens="5", allow_token_cap_comparison="true")
    assert report.results[model.name] == score(model, data_file=tmp_path / "opening.txt")
    assert (report.max_tokens, report.corpus_stats["docs"]) == (5, 1)


def add_token(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<new>"])
    tokenizer.save_pretrained(folder)


def lose_shard(folder):
    (folder / "model.safetensors").rename(folder / "one.safetensors")
    index = {"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def cut_short(folder):
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-9])


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("model_not_found", shutil.rmtree),
        ("missing_tokenizer", lambda folder: (folder / "tokenizer.json").unlink()),
        ("missing_weights", lambda folder: (folder / "model.safetensors").unlink()),
        ("missing_weights", lose_shard),
        ("unreadable_model", cut_short),
        ("unreadable_model", lambda folder: (folder / "config.json").unlink()),
        ("row_count_mismatch", add_token),
        ("missing_start_token", lambda f: edit_json(f / "tokenizer_config.json", bos_token=None, eos_token=None)),
    ],
)
def test_a_bad_last_model_is_refused_before_any_is_loaded(model, copy, run, loads, name, damage):
    damage(copy)
    with pytest.raises(TokextError, match=f"^{name}.*copy"):
        run(model, copy)
    assert not loads


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("missing_weights", lambda tensors: tensors.pop("lm_head.weight")),
        ("weight_shape_mismatch", lambda tensors: tensors.update({"lm_head.weight": torch.zeros(9, 32)})),
        ("non_finite_loss", lambda tensors: tensors["lm_head.weight"][7].fill_(torch.nan)),
    ],
)
def test_bad_tensors_are_refused_and_the_earlier_report_stays(copy, run, tmp_path, name, edit):
    (tmp_path / "report.json").write_text('{"results": "earlier"}')
    with pytest.raises(TokextError, match=f"^{name}.*copy"):
        run(edit_weights(copy, edit), output_json=tmp_path / "report.json")
    assert (tmp_path / "report.json").read_text() == '{"results": "earlier"}'


def test_remote_code_needs_trust(tokenizer, run, tmp_path):
    with pytest.raises(TokextError, match="trust_remote_code=true"):
        run(write_model(tmp_path, tokenizer, "remote_code"))


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("empty_models", {"models": []}),
        ("empty_models", {"models": None}),
        ("token_cap_comparison", {"base_model": "./base", "max_tokens": 9}),
        ("corpus_source_unset", {"data_file": None}),
        ("corpus_source_conflict", {"corpus": {"path": "other.txt"}}),
        ("missing_data_file", {"data_file": "gone.jsonl"}),
        ("wrong_text_field", {"text_field": "body"}),
        ("empty_corpus", {"skip_docs": 99}),
        ("no_tokens", {"skip_docs": 5, "max_tokens": 1}),
        ("device_unavailable", {"device": "cuda:99"}),
        ("invalid_value", {"device": "gpu"}),
        ("invalid_value", {"stride": 0}),
        ("invalid_value", {"passage_bytes": 3}),
        ("output_not_writable", {"output_json": "."}),
    ],
)
def test_bad_keys(model, run, loads, name, keys):
    with pytest.raises(TokextError, match=f"^{name}"):
        run(model, **keys)
    assert not loads


def test_dataset_keys_become_a_corpus_block():
    keys = {"hf_dataset": "org/set", "hf_config": "hi", "hf_split": "test", "text_field": "body"}
    block = EvalInitConfig.parse({"models": "one", **keys}).corpus_block()
    assert block.as_configured() == {**keys, "diversify": False}


@pytest.mark.parametrize(
    ("gpus", "has_bfloat16", "expected"),
    [(0, False, ("cpu", "float32")), (2, True, ("cuda", "bfloat16")), (1, False, ("cuda", "float32"))],
)
def test_default_placement(monkeypatch, gpus, has_bfloat16, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has_bfloat16)
    assert choose_placement() == Placement(*expected)
