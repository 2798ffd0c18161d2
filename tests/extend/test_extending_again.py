"""Edits of the split pattern for several languages, and on bases that earlier edits made."""

import json
import re
import shutil

import pytest

from tests.extend.helpers import backend, ids_of, run_extend, sample, spec, write_jsonl
from tests.other_scripts import sample_in
from tokext.artifacts import ModelRef, WordCounts
from tokext.config.extend import ExtendOptions
from tokext.languages import combine, resolve_language
from tokext.stages.extend.pretokenizer import choose_pattern, with_phrases
from tokext.stages.extend.review import unstable_boundary_share
from tokext.stages.extend.segment import count_pre_tokens
from tokext.tokenizer.load import load_tokenizer

HINDI = sample("hindi")


def loaded(folder):
    return load_tokenizer(ModelRef(str(folder))).bpe


def pattern_of(folder):
    return spec(folder)["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"]


@pytest.fixture(scope="module")
def phrased(bases, tmp_path_factory):
    return run_extend(bases["specials_last"], tmp_path_factory.mktemp("phrased"), multiword_fraction=0.3).path


def union(*names):
    return combine([resolve_language(name) for name in names])


def test_a_language_that_is_outnumbered_still_gets_its_repair(bases):
    words = WordCounts({" river": 10_000, " हिन्दी": 1}, {"words": 10_001})
    base = loaded(bases["specials_last"])
    bpe, summary = choose_pattern(base, words, union("english", "hindi"), ExtendOptions(), lambda _: True)
    assert (summary["decision"], count_pre_tokens(bpe, " हिन्दी")) == ("repaired", 1)
    assert choose_pattern(base, words, union("hindi"), ExtendOptions(), lambda _: True)[0] is base


def test_a_repair_for_more_languages_leaves_earlier_phrases_whole(phrased):
    base, words = loaded(phrased), WordCounts({" മലയാളം": 1}, {"words": 1})
    bpe, _ = choose_pattern(base, words, union("hindi", "malayalam"), ExtendOptions(), lambda _: True)
    assert count_pre_tokens(base, " മലയാളം") > count_pre_tokens(bpe, " മലയാളം") == 1
    assert ids_of(bpe.backend, HINDI) == ids_of(base.backend, HINDI)


def test_phrases_of_each_language_are_kept_whole(bases):
    bpe = with_phrases(loaded(bases["gpt2"]), union("hindi", "ukrainian"), 4, lambda _: True)
    assert [count_pre_tokens(bpe, text) for text in (" के लिए", " для того", " for that")] == [1, 1, 2]


@pytest.mark.parametrize("bounded", [True, False])
def test_a_multiword_result_takes_more_tokens_and_ends_with_one_bounded_pattern(phrased, tmp_path, bounded):
    base = shutil.copytree(phrased, tmp_path / "base")
    if not bounded:  # as the first release wrote it
        (base / "tokenizer.json").write_text(json.dumps(spec(base)).replace("{1,32}", "+").replace("{0,32}", "*"))
        assert pattern_of(base) != pattern_of(phrased)
        texts = [*HINDI, *sample("english"), "ภาษาไทยที่นี่" * 50]
        assert ids_of(backend(base), texts) == ids_of(backend(phrased), texts)
    result = run_extend(base, tmp_path, multiword_fraction=0.3)
    assert (result.summary["tokens_spliced"], result.summary["multiword_tokens"]) == (200, 60)
    assert pattern_of(result.path) == pattern_of(phrased)
    assert sum(map(len, ids_of(backend(result.path), HINDI))) < sum(map(len, ids_of(backend(base), HINDI)))


def test_a_repaired_result_is_repaired_for_another_script(bases, tmp_path):
    first = run_extend(bases["specials_last"], tmp_path / "first").path
    corpus = write_jsonl(tmp_path / "c.jsonl", sample_in("bengali").splitlines())
    second = run_extend(first, tmp_path / "second", language="bengali", corpus=corpus).path
    assert count_pre_tokens(loaded(second), " हिन्दी বাংলা") == 2
    assert ids_of(backend(second), HINDI) == ids_of(backend(first), HINDI)


def test_the_share_of_unstable_boundaries_is_near_the_exact_one(bases, phrased, caplog):
    assert unstable_boundary_share(loaded(bases["specials_last"]), HINDI) == 0
    assert unstable_boundary_share(loaded(phrased), ["unspaced"]) is None
    assert "lm-evaluation-harness" not in caplog.text
    tokenizer, texts, unstable = backend(phrased), HINDI[:30], []
    for text, whole in zip(texts, ids_of(tokenizer, texts), strict=True):
        prompts = ids_of(tokenizer, [text[: space.start()] for space in re.finditer(" ", text)])
        unstable += [whole[: len(prompt)] != prompt for prompt in prompts]
    exact = sum(unstable) / len(unstable)
    assert exact > 0.05
    assert unstable_boundary_share(loaded(phrased), texts) == pytest.approx(exact, abs=0.03)
    assert "lm-evaluation-harness" in caplog.text
