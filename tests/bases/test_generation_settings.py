"""Settings that spell text as ids, judged by transformers' own logits processors on real text."""

import shutil

import pytest
import torch
from transformers import AutoTokenizer, GenerationConfig, NoBadWordsLogitsProcessor, SequenceBiasLogitsProcessor

from tests.downstream.results import SAMPLES
from tests.init_embeddings.helpers import extend_base, read_json
from tests.tiny_models import edit_json, write_model
from tests.tiny_tokenizers import write_tokenizer
from tests.verify.helpers import expect
from tokext import InitEmbeddingsConfig, TokextError, init_embeddings
from tokext.checkpoint import respelling

WORDS = sorted(set((SAMPLES / "hindi.txt").read_text().split()[:400]))
FILE = "generation_config.json"


@pytest.fixture(scope="module", params=["specials_first", "metaspace"])
def built(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("settings")
    base = write_model(root / "base", write_tokenizer(root / "files", request.param))
    return base, {method: extend_base(base, method, root, extension_size=150) for method in ("add", "replace")}


@pytest.fixture
def base(built, tmp_path):
    return shutil.copytree(built[0], tmp_path / "base")


@pytest.fixture
def carry(built, base, tmp_path):
    def run(method="add", **settings):
        edit_json(base / FILE, drop=["_from_model_config"], **settings)
        keys = {"base_model": base, "extended_tokenizer": built[1][method], "output_dir": tmp_path / "out"}
        return init_embeddings(InitEmbeddingsConfig.parse(keys)).path

    return run


def ids_of(folder, *texts):
    return AutoTokenizer.from_pretrained(folder)(list(texts), add_special_tokens=False).input_ids


def penalties(folder, processor):
    """For each word, the sum of what the processor adds to the logits of its tokens."""
    totals = []
    for ids in ids_of(folder, *(f"a {word}" for word in WORDS)):
        steps = (processor(torch.tensor([ids[:at]]), torch.zeros(1, 1024))[0, ids[at]] for at in range(1, len(ids)))
        totals.append(float(sum(steps)))
    return totals


def common_runs(base):
    """A run of two tokens that starts a word, one from inside a word, and a single token."""
    first, second = (ids[len(ids_of(base, "a")[0]) :] for ids in ids_of(base, "a के", "a भारत"))
    return [first[:2], second[-2:], second[1:2]]


def test_the_same_words_are_banned(base, carry):
    banned = common_runs(base)
    out = carry(bad_words_ids=banned)
    expected = penalties(base, NoBadWordsLogitsProcessor(banned))
    assert {0, float("-inf")} == set(expected)
    assert penalties(out, NoBadWordsLogitsProcessor(GenerationConfig.from_pretrained(out).bad_words_ids)) == expected
    expect("", out, base)
    edit_json(out / FILE, bad_words_ids=banned)
    expect("generation_settings", out, base)


def test_each_word_keeps_its_bias(base, carry):
    biases = [[run, bias] for run, bias in zip(common_runs(base), (-4.0, 1.5, 0.25), strict=True)]
    out = carry(sequence_bias=biases)
    carried = SequenceBiasLogitsProcessor(read_json(out / FILE)["sequence_bias"])
    assert penalties(out, carried) == penalties(base, SequenceBiasLogitsProcessor(biases))
    expect("", out, base)


@pytest.mark.parametrize("key", ["suppress_tokens", "begin_suppress_tokens", "eos_token_id"])
def test_a_new_token_that_holds_a_listed_one_is_listed(base, carry, key):
    token = ids_of(base, "a भारत")[0][len(ids_of(base, "a")[0])]
    out = carry(**{key: [token]})
    listed = set(read_json(out / FILE)[key])
    reach = slice(1) if key == "begin_suppress_tokens" else slice(None)
    skip = len(ids_of(base, "a")[0])
    before, after = ([ids[skip:][reach] for ids in ids_of(each, *(f"a {w}" for w in WORDS))] for each in (base, out))
    assert [not listed.isdisjoint(ids) for ids in after] == [token in ids for ids in before]
    expect("", out, base)
    edit_json(out / FILE, **{key: [token]})
    expect("config_ids" if key == "eos_token_id" else "generation_settings", out, base)


@pytest.mark.parametrize("method", ["add", "replace"])
def test_forced_words_are_spelled_as_the_new_tokenizer_does(base, carry, method):
    words = ("के", "भारत", "river")
    first, *choices = ids_of(base, *words)
    out = carry(method, force_words_ids=[first, choices])
    first, *choices = ids_of(out, *words)
    assert read_json(out / FILE)["force_words_ids"] == [first, choices]


@pytest.mark.parametrize("key", ["bad_words_ids", "suppress_tokens", "sequence_bias"])
def test_an_entry_whose_token_is_removed_is_refused(base, carry, tmp_path, key):
    (word,) = ids_of(base, "a एक")
    values = {"bad_words_ids": [word], "suppress_tokens": word, "sequence_bias": [[word, -1.0]]}
    with pytest.raises(TokextError, match=f"^setting_not_carried: `{key}`.*एक"):
        carry("replace", **{key: values[key]})
    assert not (tmp_path / "out").exists()


def test_after_that_refusal_its_remedy_passes_verify(base, carry):
    out = carry("replace")
    edit_json(base / FILE, bad_words_ids=ids_of(base, "a एक"))
    expect("generation_settings", out, base)
    edit_json(out / FILE, bad_words_ids=ids_of(out, "a एक"))
    expect("", out, base)


def test_too_many_spellings_are_refused(base, carry, monkeypatch):
    monkeypatch.setattr(respelling, "_MAX_RUNS", 1)
    with pytest.raises(TokextError, match=r"^setting_not_carried.*ways"):
        carry(bad_words_ids=common_runs(base))


def test_text_that_no_new_token_touches_is_only_renumbered(base, carry):
    size = len(AutoTokenizer.from_pretrained(base))
    out = carry("replace", bad_words_ids=ids_of(base, "river", "<unk>"), suppress_tokens=[size + 3])
    assert read_json(out / FILE)["bad_words_ids"] == ids_of(out, "river", "<unk>")
    assert read_json(out / FILE)["suppress_tokens"] is None  # that id named no token, and now names a new one
