"""The one comparison: its figures, its intervals, and what a further metric takes."""

import numpy as np
import pytest
from scipy.stats import bootstrap

from tests.decision.measurements import eval_set, measured, pair
from tokext.decision.bootstrap import change
from tokext.decision.compare import METRICS, Metric, compare, flat_metrics
from tokext.report.tables import figure_rows


def test_a_model_does_not_differ_from_itself():
    model = measured({"target": [5, 9, 7], "retention": [1, 2, 3]}, {"target": [2.0, 3.0, 1.0]}, sizes=[4, 8, 5])
    changes = [
        figure.change for text in compare(eval_set(), model, model).texts.values() for figure in text.figures.values()
    ]
    assert len(changes) == 5 and {(each.value, each.low, each.high) for each in changes} == {(0, 0, 0)}


def test_the_interval_is_that_of_scipys_paired_bootstrap():
    generator = np.random.default_rng(0)
    sizes = generator.integers(100, 900, 200)
    old = sizes * generator.normal(1, 0.2, 200)
    new = old * generator.normal(1.1, 0.1, 200)
    tokens = dict.fromkeys(("target", "retention"), sizes.tolist())
    before, after = (measured(tokens, {"target": bits.tolist()}, sizes=sizes.tolist()) for bits in (old, new))
    bpb = compare(eval_set(), before, after).first.bpb
    expected = bootstrap((old, new), lambda a, b: b.sum() / a.sum() - 1, paired=True, method="percentile", rng=1)
    assert (bpb.before, bpb.after) == pytest.approx((old.sum() / sizes.sum(), new.sum() / sizes.sum()))
    assert (bpb.change.low, bpb.change.high) == pytest.approx(tuple(expected.confidence_interval), abs=0.002)


def test_a_large_text_is_drawn_in_blocks_and_keeps_its_totals():
    before = np.random.default_rng(0).integers(10, 90, 200_000)
    found = change(before, before + np.arange(200_000) % 2)
    assert found.value == pytest.approx(100_000 / before.sum())
    assert found.low < found.value < found.high < found.low + 0.001


def test_a_further_metric_is_one_entry(monkeypatch):
    monkeypatch.setitem(METRICS, "bits_per_doc", Metric("Bits per document", of_scores=lambda own: (own.bits, [1])))
    comparison = compare(eval_set(), *pair(eval_set(), {"target": 0.5}, {"target": 1.5, "retention": 1}))
    metrics = flat_metrics(comparison)
    assert (metrics["base_target_bits_per_doc"], metrics["target_bits_per_doc_ratio"]) == (1, 1.5)
    assert ("Bits per document, Hindi", "1.000", "1.500", "+50.0%", "worse") in figure_rows(comparison)
