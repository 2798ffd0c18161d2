import pytest

from tokext.config.versions import TrainedGatesConfig
from tokext.decision.gates import trained_gates, verdict
from tokext.report.trained import trained_verdict
from tokext.report.versions import TrainedReport


def trained(hindi=0.58, english=1.24, models=("base", "parent", "trained"), **gates):
    scores = {"hindi": (0.95, 1.46, hindi), "retention": (1.23, 1.23, english)}
    bpb = {text: dict(zip(models, each[-len(models) :], strict=True)) for text, each in scores.items()}
    ratios = {text: each["trained"] / each["base"] for text, each in bpb.items() if "base" in each}
    roles = {"hindi": "target", "retention": "retention"}
    return TrainedReport(
        model_uri="models:/m/2",
        parent="models:/m/1",
        alias="trained",
        new_version=True,
        bpb=bpb,
        token_reduction={"hindi": 0.7, "retention": 0} if "base" in models else {},
        warnings=[],
        mlflow_run_id="0" * 32,
        report_uri="report.html",
        lineage={},
        texts=roles,
        gates=verdict(trained_gates(TrainedGatesConfig.parse(gates), ratios, roles)),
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
