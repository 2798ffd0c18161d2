import pytest

from tests.decision.measurements import eval_set, measured
from tokext.artifacts import TrainedReport
from tokext.config.versions import TrainedGatesConfig
from tokext.decision.compare import compare
from tokext.decision.facts import text_facts
from tokext.decision.gates import gate_report, trained_gates
from tokext.formats.comparison import RunFacts
from tokext.report.verdict import trained_verdict


def trained(hindi=0.58, english=1.24, models=("base", "parent", "trained"), notes=(), **gates):
    texts = eval_set({"hindi": "hindi"})
    figures = {"base": (1000, 0.95, 1.23), "parent": (300, 1.46, 1.23), "trained": (300, hindi, english)}
    found = {
        model: measured(
            {"hindi": [tokens], "retention": [1000]}, {"hindi": [1e4 * own], "retention": [1e4 * kept]}, sizes=[10_000]
        )
        for model, (tokens, own, kept) in figures.items()
    }
    against_base = compare(texts, found["base"], found["trained"]) if "base" in models else None
    return TrainedReport(
        model_uri="models:/m/2",
        parent="models:/m/1",
        alias="trained",
        new_version=True,
        bpb={key: {model: found[model].scores[key].bpb for model in models} for key in texts.texts},
        token_reduction={"hindi": 0.7, "retention": 0} if against_base else {},
        warnings=list(notes),
        mlflow_run_id="0" * 32,
        report_uri="report.html",
        lineage={},
        texts={"hindi": "target", "retention": "retention"},
        gates=gate_report(trained_gates(TrainedGatesConfig.parse(gates), against_base)),
        facts=RunFacts(texts=text_facts(texts, found["trained"]), notes=notes),
        against_parent=compare(texts, found["parent"], found["trained"]),
        against_base=against_base,
    )


@pytest.mark.parametrize(
    ("report", "outcome", "said"),
    [
        (trained(), "good", "beats the original model at Hindi"),
        (trained(models=("parent", "trained")), "failed", "the original model was not scored"),
        (trained(hindi=0.96), "failed", "still behind the original model at Hindi"),
        (trained(english=1.23 * 1.021), "failed", "forgotten too much"),
        (trained(english=1.23 * 1.019), "good", "beats"),
        (trained(hindi=1.5), "failed", "no better at Hindi"),
        (trained(english=2.0, max_trained_retention_bpb_ratio="off"), "caution", "passes its loosened gates"),
    ],
)
def test_the_verdict_on_a_trained_model_follows_its_gates(report, outcome, said):
    found = trained_verdict(report)
    assert found.outcome == outcome and said in found.headline
    assert report.gates.passed == (outcome != "failed")
    assert found.command == (None if outcome == "failed" else "tokext handoff models:/m/2")


def test_its_gain_and_cost_are_against_the_original_model():
    parts = trained_verdict(trained()).parts
    assert "Hindi 39% better" in parts["Gain"] and "70% fewer tokens" in parts["Gain"] and "0.8% worse" in parts["Cost"]
