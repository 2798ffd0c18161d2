"""Stored folders, reports and configs open whole, and the stages still write every file and field."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

import tokext
from tests.golden.stored import V1, contents, lost_fields, lost_values, stored
from tokext.artifacts import BpbReport, Checkpoint, CheckReport, ExtendedTokenizer, FertilityReport, RunReport
from tokext.cli.main import main
from tokext.sweep.artifacts import SweepReport

METHODS = ["add", "replace", "expand"]
TOKENIZERS = [f"tokenizers/{method}" for method in METHODS]
ARMS = [f"sweep/arms/{arm['name']}" for arm in stored("sweep/sweep.json")["arms"]]
CHECKPOINTS = ["checkpoint", "handoff/checkpoint", "registry/2"]
CHECKS = {check["name"] for check in stored("reports/verify.json")["checks"]}


def test_the_comparisons_allow_additions_and_nothing_else():
    old = {"a": 1, "b": [{"c": None}], "d": [1]}
    assert lost_values(old, {"a": 1, "b": [{"c": None, "new": 0}], "d": [1], "new": 0}) == []
    assert lost_values(old, {"a": 2, "b": [{}], "d": [1, 2]}) == ["/a", "/b/0/c", "/d"]
    assert lost_fields(old, {"a": 2, "b": [{"new": 0}], "new": 0}) == ["/b/c", "/d"]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("reports/evaluate.json", FertilityReport),
        ("reports/eval_init.json", BpbReport),
        ("reports/verify.json", CheckReport),
        ("reports/run.json", RunReport),
        ("reports/run_with_every_step.json", RunReport),
        ("sweep/sweep.json", SweepReport),
    ],
)
def test_a_stored_report_opens_whole(name, kind):
    assert lost_values(stored(name), kind.model_validate(stored(name)).model_dump(mode="json")) == []


@pytest.mark.parametrize("folder", [*TOKENIZERS, *ARMS, *CHECKPOINTS])
def test_a_stored_folder_opens_whole_and_passes_the_checks_of_its_day(folder):
    kind, name = (Checkpoint, "init_summary.json") if folder in CHECKPOINTS else (ExtendedTokenizer, "summary.json")
    old, summary = stored(f"{folder}/{name}"), kind(V1 / folder).summary
    assert lost_values(old, {key: summary[key] for key in old}) == []
    report = tokext.verify(tokext.VerifyConfig.parse({"path": V1 / folder, "base": V1 / "base"}))
    statuses = {check.name: check.status for check in report.checks if check.name in CHECKS}
    assert "pass" in statuses.values()
    assert [name for name, status in statuses.items() if status == "fail"] == []


@pytest.mark.parametrize("method", METHODS)
def test_extend_replaces_a_stored_folder_and_writes_every_file_and_field(command, workspace, method):
    printed, folder = command("extend", f"method={method}"), f"tokenizers/{method}"
    old, new = stored(f"{folder}/summary.json"), json.loads((workspace / folder / "summary.json").read_bytes())
    assert new["timings_sec"] != old["timings_sec"]
    assert lost_fields(old, new) == lost_fields(old, printed) == []
    assert contents(V1 / folder).keys() <= contents(workspace / folder).keys()


def test_init_embeddings_gives_the_stored_weights_from_the_stored_tokenizer(command, workspace):
    weights = workspace / "checkpoint" / "model.safetensors"
    weights.write_bytes(b"")
    assert lost_fields(stored("printed/init_embeddings.json"), command("init_embeddings")) == []
    assert lost_fields(stored("checkpoint/init_summary.json"), Checkpoint(workspace / "checkpoint").summary) == []
    assert contents(V1 / "checkpoint").keys() <= contents(workspace / "checkpoint").keys()
    torch.testing.assert_close(load_file(weights), load_file(V1 / "checkpoint" / "model.safetensors"))


@pytest.mark.parametrize("method", ["add", "expand"])
def test_init_embeddings_takes_a_stored_tokenizer_that_only_grew(command, workspace, method):
    shutil.rmtree(workspace / "checkpoint")
    printed = command("init_embeddings", f"extended_tokenizer=tokenizers/{method}")
    old = stored(f"tokenizers/{method}/summary.json")
    assert (printed["arm"], printed["language"]) == ("add", "hindi")
    assert printed["new_rows"] == [old["base_vocab_size"], old["final_vocab_size"]]


def rewritten(command, workspace, name, **options):
    """The report that a command writes over the stored one, once its fields and those it prints are checked."""
    path = workspace / "reports" / f"{name}.json"
    path.write_text(json.dumps(stored(f"reports/{name}.json") | {"stale": True}))
    assert lost_fields(stored(f"printed/{name}.json"), command(name, **options)) == []
    new = json.loads(path.read_bytes())
    assert "stale" not in new
    assert lost_fields(stored(f"reports/{name}.json"), new) == []
    return new


def test_evaluate_gives_the_stored_figures(command, workspace):
    old, new = stored("reports/evaluate.json"), rewritten(command, workspace, "evaluate")
    assert lost_values({key: old[key] for key in ("label", "vocab_size", "totals", "metrics")}, new) == []


def test_eval_init_gives_the_stored_figures(command, workspace):
    new = rewritten(command, workspace, "eval_init")
    for label, old in stored("reports/eval_init.json")["results"].items():
        figures = {key: value for key, value in old.items() if key != "probe_curve"}
        assert {key: new["results"][label][key] for key in figures} == pytest.approx(figures, rel=1e-4)


def test_verify_still_makes_each_check(command, workspace):
    # A check that is added later may find a real fault in an old checkpoint.
    new = rewritten(command, workspace, "verify", exit_codes=(0, 1))
    passed = {check["name"] for check in stored("reports/verify.json")["checks"] if check["status"] == "pass"}
    assert {check["name"] for check in new["checks"]} >= CHECKS
    assert {check["name"] for check in new["checks"] if check["status"] == "pass"} >= passed


def test_a_stored_schedule_file_gives_its_crontab_line(command, workspace):
    (row,) = command("schedule")
    assert row["name"] == "hindi"
    assert row["crontab"].startswith("0 3 * * 0 ") and str(workspace / "configs" / "run.yaml") in row["crontab"]


def test_a_stored_stack_file_gets_as_far_as_needing_a_server(workspace, capsys):
    assert main(["stack", "-c", "configs/stack.yaml"]) == 2
    assert capsys.readouterr().err.splitlines()[-1].startswith("zenml_server_required: ")
