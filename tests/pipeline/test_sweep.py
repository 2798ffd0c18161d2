import json
from pathlib import Path

import pytest
import yaml
from zenml.client import Client

from tests.pipeline.conftest import SAMPLE
from tests.pipeline.previews import assert_readable_previews
from tests.sweep.test_arms import assert_same_files
from tests.tiny_tokenizers import TRAINING_TEXT
from tokext.cli.main import main
from tokext.pipelines.runtime.launch import run_report
from tokext.report.pages import sweep_page
from tokext.sweep.artifacts import SweepReport


def last_run(pipeline):
    return Client().get_pipeline(pipeline).last_run


def run_sweep(project, *overrides, **keys):
    (project.root / "sweep.yaml").write_text(yaml.safe_dump(project.keys(output_dir=str(project.root / "out"), **keys)))
    assert main(["sweep", "-c", str(project.root / "sweep.yaml"), *overrides]) == 0
    return json.loads((project.root / "out" / "sweep.json").read_text()), last_run("sweep")


def children(mlflow, run):
    parent = mlflow.get_run(run.run_metadata["mlflow_run_id"]).info
    found = mlflow.search_runs([parent.experiment_id], f"tags.`mlflow.parentRunId` = '{parent.run_id}'")
    assert {parent.status, *(child.info.status for child in found)} == {"FINISHED"}
    return {child.info.run_name: child.data for child in found}


def test_a_sweep_without_weights(project, mlflow, capsys):
    weights = (project.base / "model.safetensors").rename(project.root / "weights")
    other = project.root / "other.txt"
    other.write_text("यह एक नदी है और वह एक शहर है।\n" * 3)
    lists = "methods=[add,replace,expand]", "extension_sizes=[20,100]", "corpus_sizes=[60]"
    report, run = run_sweep(project, *lists, f"other_corpora.marathi.path={other}")
    out, arms = project.root / "out", {arm["name"]: arm for arm in report["arms"]}
    assert f"tokext run -c {out / 'recommended.yaml'}" in capsys.readouterr().out
    assert len(arms) == 8 and set(arms) == {path.name for path in (out / "arms").iterdir()}
    assert json.loads((out / "arms/add-20/summary.json").read_text())["output"] == str(out / "arms/add-20")
    assert (
        arms["replace-20"]["against_base"]["marathi"]["value"] > 0 >= arms["add-20"]["against_base"]["marathi"]["value"]
    )
    assert arms["add-100"]["price"]["added_parameters"] > 0
    assert (report["verification"], report["format_version"]) == (None, 1)

    nested = children(mlflow, run)
    assert {name: data.metrics["fertility"] for name, data in nested.items()} == {
        name: arm["fertility"] for name, arm in arms.items()
    }
    assert [name for name, data in nested.items() if data.tags["tokext.recommended"] == "true"] == [report["arm"]]
    in_mlflow = mlflow.download_artifacts(run.run_metadata["mlflow_run_id"], "report.html", str(project.root))
    in_zenml = run.steps["conclude_sweep"].output.visualizations[0].uri
    assert Path(in_mlflow).read_text() == Path(in_zenml).read_text()
    page = (out / "report.html").read_text()  # its command alone differs, since it can name recommended.yaml
    assert page == sweep_page(SweepReport.model_validate(report), str(out / "recommended.yaml"))

    assert main(["sweep", "-c", str(project.root / "sweep.yaml"), "corpus.min_frequency=99999"]) == 2
    assert capsys.readouterr().err.splitlines()[-1].startswith("no_tokens_spliced: ")
    assert (out / "report.html").read_text() == page
    assert mlflow.get_run(last_run("sweep").run_metadata["mlflow_run_id"]).info.status == "FAILED"

    # The smaller corpus's arm is a single run's too, and was not trained on the text that it is scored on.
    weights.rename(project.base / "model.safetensors")
    single = project.run(corpus={"path": str(project.corpus), "samples": 60})
    tokenizer = single.steps["extend_tokenizer"].regular_outputs["tokenizer"].load()
    assert_same_files(out / "arms" / "add-100-docs60", tokenizer.path)
    scored, held = (run.steps[name].regular_outputs["eval_text"].load() for name in ("count_words", "count_words_60"))
    assert set(scored.texts) & set(SAMPLE.read_text().splitlines()[:60]) == set(held.texts)


def test_a_run_of_the_recommendation_gives_the_figures_of_the_sweep(project, mlflow):
    scoring = {"max_docs": 4, "probe_steps": 2, "probe_passage_bytes": 64}
    keys = {"methods": ["add"], "extension_sizes": [9000], "multiword_fractions": [0.1], "eval_init": scoring}
    gates = {"max_retention_bpb_ratio": "off"}
    calibrated = {"retention_corpus": {"path": str(project.root / "keep.txt")}, "tokens": 300}
    (project.root / "keep.txt").write_text("\n".join(TRAINING_TEXT[:4]))
    keys["engines"] = [{"method": "calibrated", "calibrated": calibrated}, "subword"]
    report, run = run_sweep(project, gates=gates, cluster={"retries": 1}, **keys)
    assert_readable_previews(run)
    engine = next(each for each in report["engines"] if each["name"] == report["engine"])
    assert report["verification"]["passed"] and report["gates"]["passed"]
    assert "after the probe" in report["reasons"]["engine"] and "target_probe_bpb" in engine["metrics"]
    assert children(mlflow, run)[engine["name"]].metrics["target_bpb"] == engine["metrics"]["target_bpb"]
    assert f"{engine['metrics']['target_bpb']:.3f}" in (project.root / "out" / "report.html").read_text()

    recommended = project.root / "out" / "recommended.yaml"
    assert yaml.safe_load(recommended.read_text())["parameters"]["cluster"] == {"retries": 1}
    assert main(["run", "-c", str(recommended)]) == 0
    single = last_run("extend_and_eval")
    outcome = run_report(single)
    assert outcome.gates.passed and outcome.metrics["tokens_spliced"] < 9000
    assert outcome.metrics["fertility"] == report["arms"][0]["fertility"]
    assert {key: outcome.metrics[key] for key in engine["metrics"]} == pytest.approx(engine["metrics"], rel=1e-5)
    assert {single.steps[name].status for name in ("count_words", "init_embeddings")} == {"cached"}
