from collections import Counter

import pytest
from transformers import AutoTokenizer

import tokext
from tests.sweep.helpers import build_all, extend_keys
from tests.tiny_tokenizers import STYLES, write_tokenizer
from tokext.artifacts import TARGET
from tokext.config.corpus import CorpusConfig
from tokext.config.sweep import SweepConfig
from tokext.corpus.reader import Corpus
from tokext.stages.extend import build
from tokext.storage.staging import list_files
from tokext.sweep.recommend import choose_arm

TEXTS = [*list(Corpus(CorpusConfig(path="sample:hindi")))[:20], " दो  जगह\tऔर \n टैब ", "🙂 <s> है"]


def assert_same_files(arm, single):
    assert list_files(arm) == list_files(single)
    for name in set(list_files(single)) - {"summary.json"}:
        assert (arm / name).read_bytes() == (single / name).read_bytes(), f"{arm.name}/{name}"


@pytest.mark.parametrize("style", STYLES)
def test_each_arm_is_a_single_runs_tokenizer_and_is_counted_as_its_users_would(style, tmp_path, monkeypatch):
    keys = {
        "model_id": write_tokenizer(tmp_path / "base", style),
        "language": "hindi",
        "corpus": {"path": "sample:hindi", "samples": 30},
        "methods": ["add", "replace"] if style == "metaspace" else ["add", "replace", "expand"],
        "extension_sizes": [41, 150, 9000],
        "multiword_fractions": [0, 0.3] if style in ("specials_last", "metaspace") else [0],
    }
    config, trainings, train = SweepConfig.parse(keys), [], build.train
    monkeypatch.setattr(build, "train", lambda *arguments: trainings.append(1) or train(*arguments))
    arms = build_all(config, TEXTS, tmp_path / "arms")[2].arms
    assert len(trainings) == 2
    assert 150 < arms[-1].summary["tokens_spliced"] < 9000

    for each in arms:
        single = tokext.extend(tokext.ExtendConfig.parse(extend_keys(config, each.arm) | {"output_dir": tmp_path}))
        assert_same_files(tmp_path / "arms" / each.arm.name, single.path)
        varying = dict.fromkeys(("output", "timings_sec", "corpus_stats", "retention"))
        assert each.summary | varying == single.summary | varying

        tokenizer = AutoTokenizer.from_pretrained(single.path)
        encoded = tokenizer(TEXTS, add_special_tokens=False).input_ids
        assert each.measurement.counts[TARGET].tokens == list(map(len, encoded))
        spliced, use = each.summary["tokens_spliced"], each.measurement.use.new_tokens
        uses = Counter(id_ for ids in encoded for id_ in ids if id_ >= len(tokenizer) - spliced)
        assert use.unseen_share == pytest.approx(1 - len(uses) / spliced)
        assert (use.most[0].uses, use.least[-1].uses) == (max(uses.values()), min(uses.values()))
        assert all(token.new and not token.uses for token in use.unseen)


def test_an_arm_whose_budget_is_too_small_is_left_out_and_the_others_are_compared(tmp_path):
    keys = {"language": "hindi", "corpus": {"path": "sample:hindi"}}
    first = {"model_id": write_tokenizer(tmp_path / "base", "gpt2"), "extension_size": 150, "output_dir": tmp_path}
    keys["model_id"] = tokext.extend(tokext.ExtendConfig.parse(keys | first)).path
    config = SweepConfig.parse(keys | {"methods": ["add", "replace"], "extension_sizes": [20, 500]})
    texts, base, built = build_all(config, TEXTS, tmp_path / "arms")
    choice = choose_arm(config, texts, base, built)
    assert [arm.name for arm in choice.arms] == ["add-20", "add-500", "replace-500"]
    assert sorted(path.name for path in (tmp_path / "arms").iterdir()) == ["add-20", "add-500", "replace-500"]
    assert choice.reasons["left out"].startswith("replace-20: `replace` removes")
    with pytest.raises(tokext.TokextError, match=r"^budget_too_small: no arm.*extension_size="):
        choose_arm(config, texts, base, built.model_copy(update={"arms": []}))


@pytest.mark.slow
def test_arms_on_a_real_base_are_single_runs_tokenizers(real_base, corpora, tmp_path):
    corpus = {"path": corpora / "hindi" / "train.jsonl.gz"}
    config = SweepConfig.parse({"model_id": real_base("tekken"), "language": "hindi", "corpus": corpus})
    build_all(config, TEXTS, tmp_path / "arms")
    for arm in config.arms:
        single = tokext.extend(tokext.ExtendConfig.parse(extend_keys(config, arm) | {"output_dir": tmp_path}))
        assert_same_files(tmp_path / "arms" / arm.name, single.path)


def test_expand_gets_no_credit_for_dropping_the_space_before_a_document(real_base, tmp_path):
    keys = {"model_id": real_base("mistral7b"), "language": "hindi", "corpus": {"path": "sample:hindi"}}
    config = SweepConfig.parse(keys | {"methods": ["expand"], "extension_sizes": [200]})
    words = TEXTS[0].split()
    (arm,) = build_all(config, words, tmp_path)[2].arms
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / arm.arm.name)
    alone = [len(tokenizer.tokenize(word)) for word in words]
    in_running_text = [len(tokenizer.tokenize(f"1 {word}")) - len(tokenizer.tokenize("1")) for word in words]
    assert arm.measurement.counts[TARGET].tokens == in_running_text != alone
