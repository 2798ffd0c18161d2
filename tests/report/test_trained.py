import pytest

from tokext.report.trained import trained_verdict
from tokext.report.versions import TrainedReport


def trained(hindi=0.58, english=1.35, models=("base", "parent", "trained")):
    scores = {"hindi": (0.95, 1.46, hindi), "retention": (1.23, 1.23, english)}
    bpb = {text: dict(zip(models, each[-len(models) :], strict=True)) for text, each in scores.items()}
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
    )


@pytest.mark.parametrize(
    ("report", "outcome", "said", "version"),
    [
        (trained(), "good", "beats the original model at Hindi", 2),
        (trained(models=("parent", "trained")), "good", "beats the untrained version at Hindi", 2),
        (trained(hindi=1.0), "caution", "still behind the original model at Hindi", 2),
        (trained(english=2.0), "caution", "lost much", 2),
        (trained(hindi=1.5), "failed", "no better at Hindi", 1),
    ],
)
def test_the_verdict_on_a_trained_model(report, outcome, said, version):
    verdict = trained_verdict(report)
    assert verdict.outcome == outcome and said in verdict.headline
    assert verdict.command == f"tokext handoff models:/m/{version}"


def test_its_gain_and_cost_are_against_the_original_model():
    parts = trained_verdict(trained()).parts
    assert "Hindi 39% better" in parts["Gain"] and "70% fewer tokens" in parts["Gain"] and "9.8% worse" in parts["Cost"]
