from pathlib import Path

import pytest

import tokext
from tests.extend.helpers import METHODS, backend, dead_by_the_library, ids_of, read_jsonl, run_extend, write_jsonl
from tests.other_scripts import sample_in

LINES = {name: sample_in(name).splitlines() for name in ("hindi", "bengali")}
OPTIONS = [*({"method": method} for method in METHODS), {"multiword_fraction": 0.3}]


def run_languages(base, folder, blocks, **keys):
    return run_extend(base, folder, language=None, corpus=None, languages=blocks, **keys)


def blocks_of(folder, texts=LINES):
    return {name: {"corpus": write_jsonl(folder / f"{name}.jsonl", lines)} for name, lines in texts.items()}


def share(base, result, texts):
    before, after = (sum(map(len, ids_of(backend(folder), texts))) for folder in (base, result.path))
    return after / before


@pytest.mark.parametrize("keys", OPTIONS, ids=str)
def test_one_entry_gives_the_bytes_of_language(bases, tmp_path, keys):
    plain = run_extend(bases["gpt2"], tmp_path / "a", **keys)
    entry = {"hindi": {"corpus": {"path": "sample:hindi"}, "weight": 3}}
    listed = run_languages(bases["gpt2"], tmp_path / "b", entry, **keys)
    for file in plain.path.glob("*token*"):
        assert (listed.path / file.name).read_bytes() == file.read_bytes()
    varying = dict.fromkeys(["output", "timings_sec"])
    assert listed.summary | varying == plain.summary | varying


@pytest.mark.parametrize("style", ["specials_last", "metaspace"])
@pytest.mark.parametrize("keys", OPTIONS, ids=str)
def test_every_method_serves_each_language(bases, tmp_path, style, keys):
    result = run_languages(bases[style], tmp_path, blocks_of(tmp_path), extension_size=600, **keys)
    summary, tokenizer = result.summary, backend(result.path)
    assert summary["tokens_spliced"] == 600
    assert dead_by_the_library(result) == []
    assert summary["corpus_stats"]["training_docs"] == 2 * len(LINES["hindi"])
    for name, lines in LINES.items():
        figures = summary["languages"][name]
        assert share(bases[style], result, lines) < 0.9
        if "multiword_fraction" in keys:
            tokens = [tokenizer.decode([id_]) for id_ in set().union(*ids_of(tokenizer, lines))]
            assert any(len(token.split()) > 1 for token in tokens)
        else:
            assert figures["tokens"] / figures["base_tokens"] == pytest.approx(share(bases[style], result, lines), 0.05)


def test_weight_counts_and_the_size_of_a_corpus_does_not(bases, tmp_path):
    def bengali_share(copies, weight):
        blocks = blocks_of(tmp_path, LINES | {"hindi": LINES["hindi"] * copies})
        blocks["hindi"]["weight"] = weight
        return share(bases["gpt2"], run_languages(bases["gpt2"], tmp_path, blocks), LINES["bengali"])

    equal = bengali_share(1, 1)
    assert bengali_share(10, 1) == pytest.approx(equal, 0.01)
    assert bengali_share(1, 10) > 1.1 * equal


def test_each_language_has_its_own_normalizer(bases, tmp_path):
    """Hindi's keeps direction marks out of new tokens, and Vietnamese has none."""
    texts = {"hindi": ["किताब\u200e"], "vietnamese": ["việt\u200f"]}
    tokenizer = backend(run_languages(bases["gpt2"], tmp_path, blocks_of(tmp_path, texts)).path)
    assert len(tokenizer.encode("\u200e").ids) > 1
    assert len(tokenizer.encode("\u200f").ids) == 1


def test_overrides_are_refused_for_several_languages(bases, tmp_path):
    with pytest.raises(tokext.TokextError, match="several `languages`"):
        run_languages(bases["gpt2"], tmp_path, blocks_of(tmp_path), script_normalizer="nfc")


@pytest.mark.slow
def test_four_languages_share_tekkens_budget_evenly(real_base, corpora, tmp_path):
    names, base = ("hindi", "marathi", "malayalam", "thai"), Path(real_base("tekken"))
    blocks = {name: {"corpus": {"path": str(corpora / name / "train.jsonl.gz")}} for name in names}
    result = run_languages(base, tmp_path, blocks, extension_size=30_000)
    shares = {name: share(base, result, read_jsonl(corpora / name / "heldout.jsonl.gz")) for name in names}
    assert sum(shares.values()) / 4 <= 0.57
    assert shares["marathi"] <= 0.56
    assert shares["thai"] <= 0.53
