"""What a run prints, its rehearsal with `--dry-run`, a run without weights, and the ways in from Python."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from safetensors.numpy import load_file
from transformers import AutoTokenizer
from zenml.client import Client

import tokext
from tokext.cli.main import main
from tokext.inference.placement import Placement
from tokext.pipelines.runtime.launch import run_report
from tokext.report.pages import run_page
from tokext.report.verdict import run_verdict
from tokext.steps.support.dashboards import describe_pages

STEP_LINE = re.compile(r"^\[\d+/\d+\] +(\w+): (.+)$", re.MULTILINE)


@pytest.fixture
def command(project, capsys):
    (file := project.root / "run.yaml").write_text(yaml.safe_dump(project.keys()))

    def run(*arguments, name="run", code=0):
        capsys.readouterr()
        exit_code, printed = main([name, "-c", str(file), *arguments]), capsys.readouterr()
        assert exit_code == code, printed.err
        return printed

    return run


def latest_run():
    return Client().get_pipeline_run(Client().list_pipeline_runs(sort_by="desc:created", size=1).items[0].id)


def test_a_run_takes_the_planned_steps_in_a_few_lines_and_ends_with_the_reports_verdict(project, command):
    runs, uncached = Client().list_pipeline_runs().total, {"enable_cache": False, "parameters": project.keys()}
    (project.root / "run.yaml").write_text(yaml.safe_dump(uncached))  # other tests read the same retention sample
    plan = json.loads(command("--dry-run", "--json").out)
    assert Client().list_pipeline_runs().total == runs

    printed, run = command(), latest_run()
    report = run_report(run)
    assert STEP_LINE.findall(printed.err) == [(step["name"], step["purpose"]) for step in plan["steps"]]
    assert {step["name"] for step in plan["steps"]} == run.steps.keys()
    assert len((printed.err + printed.out).splitlines()) <= 70
    assert not re.search(r"[\x1b\r]|norm \d", printed.err + printed.out)

    held_out = run.steps["count_words"].regular_outputs["eval_text"].load().texts
    trained = [line for line in project.corpus.read_text().splitlines() if line not in held_out]
    counts = f"counted {len(' '.join(trained).split()):,} words in {len(trained)} documents; {len(held_out)} documents"
    assert counts in printed.err

    verdict = run_verdict(report)
    assert all(text in " ".join(printed.out.split()) for text in (verdict.headline, *verdict.parts.values()))
    assert printed.out.splitlines()[-1].strip() == verdict.command == f"tokext handoff models:/{project.name}/1"
    assert all(address in printed.out for address in describe_pages(run).values())
    assert str(run.id) in printed.out and f"/runs/{report.mlflow_run_id}" in printed.out

    written = sum(each.nbytes for each in load_file(Path(report.checkpoint_uri) / "model.safetensors").values())
    assert [each["size_bytes"] for each in plan["disk"]] == [pytest.approx(written, rel=0.25)]
    assert [each["step"] for each in plan["gpu_memory"]] == ["score_base", "score_checkpoint"]
    assert all(each["least_bytes"] > written / 2 for each in plan["gpu_memory"])

    (project.root / "run.yaml").write_text(yaml.safe_dump(project.keys()))
    result, again = command("--verbose", "--json", "init_embeddings.subword.input_averaging=max_char")
    assert str(latest_run().id) in again.splitlines()[-2]
    assert f"/runs/{json.loads(result)['mlflow_run_id']}" in again.splitlines()[-1]
    assert dict(STEP_LINE.findall(again))["count_words"] == "from the cache"
    assert re.search(r"norm \d", again) and "Step `init_embeddings` has finished" in again and "\x1b" not in again


def test_the_next_command_keeps_the_config_file_and_replace_says_what_it_removed(project, command):
    printed = command("extend.method=replace", "gates.max_retention_bpb_ratio=0.5", code=1)
    assert printed.out.splitlines()[-1].split()[:5] == [
        *("tokext", "run", "-c", str(project.root / "run.yaml")),
        "extend.method=replace",
    ]
    removed = latest_run().steps["extend_tokenizer"].outputs["tokenizer"][0].load().summary["removed"]
    assert removed and f"after {removed} old ones were removed" in run_page(run_report(latest_run()))


def test_a_dry_run_names_every_faulty_input_and_a_run_that_would_not_fit(project, command, monkeypatch):
    (notes := project.root / "notes.jsonl").write_text('{"body": "a"}\n')
    faults = [f"eval_corpus.path={notes}", "retention_corpus.path=nowhere.txt", "model_id=./nobody"]
    lines = command("--dry-run", *faults, code=2).err.splitlines()
    assert [line.partition(":")[0] for line in lines] == ["model_not_found", "wrong_text_field", "missing_data_file"]
    assert "`eval_corpus.text_field`" in lines[1] and "`retention_corpus.path`" in lines[2]
    assert command(*faults, code=2).err.splitlines()[-2:] == [lines[0], lines[2]]

    *pages, error = command(faults[0], code=2).err.splitlines()
    assert error == lines[1] and str(latest_run().id) in pages[-2]

    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    monkeypatch.setattr(Placement, "memory", lambda _: {0: 1000})
    shown = command(
        "--dry-run", "engines=[subword,baseline]", f"output_dir={project.root}/out", name="sweep", code=2
    ).out
    assert "not_enough_disk: " in shown and "The step score_checkpoint_1 needs" in shown
    assert not (project.root / "out").exists()


def test_a_base_without_weights_is_found_at_once_and_the_offer_works(project, command, mlflow):
    weights = (project.base / "model.safetensors").rename(project.root / "weights")
    error = command(code=2).err.splitlines()[-1]
    assert error.startswith("missing_weights: ")
    assert (
        "leave out `engines`" in command("engines=[subword]", f"output_dir={project.root}/o", name="sweep", code=2).err
    )

    printed, run = command(re.search(r"add `(.+?)`", error)[1]), latest_run()
    report = run_report(run)
    assert (run.status, report.version, report.gates.passed) == ("completed", "", True)
    assert not {"init_embeddings", "score_base"} & run.steps.keys()
    assert mlflow.get_run(report.mlflow_run_id).info.status == "FINISHED"
    assert run.run_metadata["verdict"] == "The tokenizer is good, and no model was built"
    assert run.run_metadata["verdict"] in Path(report.report_uri).read_text()
    assert report.tokenizer_uri in printed.out and "handoff" not in printed.out
    assert len(AutoTokenizer.from_pretrained(report.tokenizer_uri)) == report.metrics["base_vocab_size"] + 100

    failing = {"min_token_reduction": 0.99, "on_failure": "fail"}
    assert not tokext.run(project.keys(tokenizer_only=True, gates=failing)).gates.passed

    weights.rename(project.base / "model.safetensors")
    whole = tokext.run(project.root / "run.yaml")
    assert isinstance(whole, tokext.RunReport) and "ready" in whole.aliases
    assert whole.metrics["fertility"] == report.metrics["fertility"]


def test_python_gets_zenmls_mistakes_with_ours_and_the_pipeline_by_its_name():
    with pytest.raises(tokext.TokextError) as caught:
        tokext.run({"parameters": {"holdout": {"fraction": 2}}, "run_nam": "x", "enable_cache": "perhaps"})
    keys = [re.search("`(.+?)`", each.cause)[1] for each in caught.value.mistakes]
    assert keys == ["holdout.fraction", "run_nam", "enable_cache"]

    from extend_and_eval import extend_and_eval

    assert extend_and_eval.copy().name == "extend_and_eval"
