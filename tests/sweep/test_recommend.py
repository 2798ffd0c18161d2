"""The rules, on made-up counts."""

import numpy as np
import pytest

from tests.decision.measurements import eval_set, measured
from tokext.artifacts import CheckReport, ModelSize
from tokext.config.sweep import SweepConfig
from tokext.decision.bootstrap import change
from tokext.sweep.artifacts import BuiltArm, BuiltArms
from tokext.sweep.conclusion import TriedEngine, choose_engine
from tokext.sweep.recommend import choose_arm

LENGTHS = np.random.default_rng(1).integers(1000, 9000, 200)


def counts(share, noise=0):
    """Documents whose total is `share` of the base's, each off by about `noise`."""
    scattered = LENGTHS * (1 + noise * np.random.default_rng(2).standard_normal(len(LENGTHS)))
    return (scattered * share * LENGTHS.sum() / scattered.sum()).round().astype(int).tolist()


def choose(shares, spliced=None, retention=None, noise=None, size=None, **keys):
    spliced, retention, noise = spliced or {}, retention or {}, noise or {}
    parts = [name.split("-") for name in shares]
    lists = {"methods": [part[0] for part in parts], "extension_sizes": [part[1] for part in parts]}
    config = SweepConfig.parse(lists | keys)
    arms = []
    for arm in config.arms:
        added = spliced.get(arm.name, arm.extension_size)
        summary = {
            "tokens_spliced": added,
            "final_vocab_size": 50_000 + added,
            "corpus_stats": {"training_docs": arm.corpus_size or 1000},
            "retention": {"lines_changed": 0},
        }
        tokens = {
            "target": counts(shares[arm.name], noise.get(arm.name, 0)),
            "retention": counts(retention.get(arm.name, 1)),
        }
        arms.append(BuiltArm(arm=arm, summary=summary, measurement=measured(tokens, sizes=counts(1))))
    base = measured({"target": counts(1), "retention": counts(1)}, sizes=counts(1), size=size)
    return choose_arm(config, eval_set(), base, BuiltArms(arms=arms[::-1], refused={}))


def test_the_interval_holds_the_true_ratio_about_as_often_as_it_claims():
    generator, held = np.random.default_rng(3), 0
    for _ in range(100):
        before = generator.integers(100, 900, 80)
        interval = change(before, before * generator.normal(0.9, 0.1, 80))
        held += interval.low <= -0.1 <= interval.high
    assert 88 <= held <= 99


@pytest.mark.parametrize(
    ("shares", "knee", "reason"),
    [
        ((0.70, 0.69, 0.685), 10_000, "short of the 2.0% asked"),
        ((0.70, 0.65, 0.645), 20_000, "from 20,000 to 30,000 saves 0.8%"),
        ((0.70, 0.65, 0.60), 30_000, "has not flattened"),
        ((0.70, 0.699, 0.60), 30_000, "from 10,000 to 30,000"),
    ],
)
def test_the_knee(shares, knee, reason):
    choice = choose(dict(zip(("add-10000", "add-20000", "add-30000"), shares, strict=True)))
    assert choice.arm == f"add-{knee}"
    assert reason in choice.reasons["budget"]


def test_a_budget_that_is_a_tie_or_unfilled_or_slower_is_not_taken():
    shares = {"add-10000": 0.70, "add-20000": 0.68}
    assert choose(shares).arm == "add-20000"
    assert choose(shares, noise={"add-20000": 0.35}).arm == "add-10000"
    assert choose(shares, spliced={"add-10000": 900, "add-20000": 900}).arm == "add-10000"
    size = {
        "parameters": 1,
        "rows": 50_000,
        "width": 100,
        "row_parameters": 100,
        "tied": True,
        "bytes_per_parameter": 2,
    }
    assert choose(shares, size=ModelSize(**size, body_parameters=10**9)).arm == "add-20000"
    assert "slow decoding" in choose(shares, size=ModelSize(**size, body_parameters=10**6)).reasons["budget"]


@pytest.mark.parametrize(
    ("expand", "more", "method", "reason"),
    [
        (0.68, {}, "expand", "2.86% fewer"),
        (0.72, {}, "add", "2.86% more"),
        (0.697, {}, "add", "short of the 1.0% asked"),
        (0.697, {"min_method_gain": 0}, "expand", "0.43% fewer"),
        (0.68, {"noise": {"expand-500": 0.35}}, "add", "ties with add"),
        (0.68, {"retention": {"expand-500": 1.05}}, "add", "the text to keep 5.0% longer"),
    ],
)
def test_the_plainest_method_stands_unless_clearly_beaten(expand, more, method, reason):
    choice = choose({"expand-500": expand, "add-500": 0.70}, **more)
    assert choice.arm == f"{method}-500"
    assert reason in choice.reasons["method"]


def test_unequal_arms_are_flagged_and_not_ranked():
    shares = {"add-500": 0.7, "replace-500": 0.5, "expand-500": 0.71, "add-500-docs10": 0.8}
    spliced = {"add-500": 480, "expand-500": 480, "add-500-docs10": 90}
    choice = choose(shares, spliced, corpus_sizes=[10])
    assert choice.arm == "add-500"
    assert [each.name for each in choice.arms if each.against_plainest] == ["expand-500"]
    assert ["not ranked" in each.flag for each in choice.arms] == [False, True, False, True]
    assert "not ranked" in choice.reasons["method"] and "not ranked" in choice.reasons["corpus"]


def scores(target, retention=1, noise=0, probe=None):
    bits = {"target": counts(target, noise), "retention": counts(retention)}
    return measured(dict.fromkeys(bits, counts(1)), bits, probe and {"target": counts(probe)}, sizes=counts(1))


def engine_for(config, base, engines):
    tried = [TriedEngine(each, CheckReport(subject="", passed=True, checks=[])) for each in engines]
    return choose_engine(config, eval_set(), base, tried)[1:]


@pytest.mark.parametrize(
    ("first", "second", "chosen", "reason"),
    [
        (scores(1.5), scores(1.4), "baseline", "subword is 7.1% above baseline"),
        (scores(1.41, noise=0.2), scores(1.4), "subword", "baseline ties"),
        (scores(1.5), scores(1.4, retention=1.1), "subword", "baseline fails a gate"),
        (scores(3), scores(2.5), "baseline", "No engine passes"),
    ],
)
def test_the_engine(first, second, chosen, reason):
    config = SweepConfig.parse({"engines": ["subword", "baseline"]})
    engine, why = engine_for(config, scores(1), [first, second])
    assert engine.name == chosen
    assert reason in why


def test_with_a_probe_engines_are_ranked_by_where_it_ends():
    config = SweepConfig.parse({"engines": ["subword", "baseline"], "eval_init": {"probe_steps": 5}})
    base, *engines = (scores(start, probe=end) for start, end in ((1, 1), (1.3, 1.2), (1.4, 1.1)))
    assert engine_for(config, base, engines)[0].name == "baseline"


def test_multiword_tokens_are_offered_with_their_cost_and_not_recommended():
    shares = {"add-500": 0.70, "add-multiword0.5-500": 0.60}
    choice = choose(shares, extension_sizes=[500], multiword_fractions=[0, 0.5])
    assert choice.arm == "add-500"
    for said in ("14.29% fewer tokens", "harder to learn", "extend.multiword_fraction=0.5"):
        assert said in choice.reasons["method"]
    assert choose(shares, extension_sizes=[500], multiword_fractions=[0.5]).arm == "add-multiword0.5-500"
