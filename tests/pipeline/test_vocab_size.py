"""`vocab_size` and `serve_with` in runs and sweeps."""

import json
import re
from pathlib import Path

import pytest
import yaml

import tokext
from tests.pipeline.test_sweep import run_sweep
from tests.tiny_tokenizers import TRAINING_TEXT
from tests.train.helpers import QUICK
from tokext.cli.main import main
from tokext.pipelines.runtime.launch import describe, run_report

# The model is random, so any change in the number of tokens is one in bits per byte.
GATES = {"max_token_growth": 0.2, "max_retention_bpb_ratio": 1.3, "max_trained_retention_bpb_ratio": 1.3}


def test_a_run_of_fixed_size_is_trained_and_handed_off(project, tmp_path):
    (project.root / "thai.txt").write_text("".join(f"ภาษาไทย ที่นี่ {number}\n" for number in range(200)))
    (project.root / "prose.txt").write_text(TRAINING_TEXT[3])
    keep = {"prose": {"path": str(project.root / "prose.txt")}, "english": {"path": "sample:english"}}
    languages = {
        "hindi": {"corpus": {"path": str(project.corpus)}},
        "thai": {"corpus": {"path": str(project.root / "thai.txt")}},
    }
    keys = {"languages": languages, "language": None, "corpus": None, "registry": {"name": project.name}}
    extend = {"extension_size": 60, "vocab_size": "base", "keep": keep}
    run = project.run(extend=extend, gates=GATES, train=QUICK | {"learning_rate": 1e-3}, **keys)
    report, summary = run_report(run), run.steps["extend_tokenizer"].outputs["tokenizer"][0].load().summary
    assert not report.failed and report.trained.alias == "trained"
    assert report.metrics["final_vocab_size"] == report.metrics["base_vocab_size"]
    assert summary["keep"]["prose"]["base_tokens"] < 50 < summary["keep"]["english"]["base_tokens"]
    page = Path(report.report_uri).read_text("utf-8")
    assert f"Vietnamese {summary['other_languages']['Vietnamese']['change']:+.0%}" in page
    assert all(token.new for token in report.details.study.after.new_tokens.most)

    assert main(["handoff", f"models:/{project.name}@trained", f"output_dir={tmp_path}/job"]) == 0
    handoff = json.loads((tmp_path / "job/handoff.json").read_text())
    assert (handoff["new_rows"], handoff["old_token_files_valid"]) == (None, False)
    assert sum(end - start for start, end in handoff["new_row_ranges"]) == 60
    assert "Token files of the base are not valid" in handoff["warnings"][0]

    keys = {"model_id": str(project.base), "tokenizer": f"models:/{project.name}/1", "tokenizer_only": True}
    adopted = tokext.run(keys | {"gates": GATES})
    assert (adopted.details.method, adopted.metrics["tokens_removed"]) == ("add", 60)
    assert adopted.details.facts.other_languages == report.details.facts.other_languages


def test_a_run_that_only_prunes_is_judged_on_what_it_loses(project):
    run = project.run(extend={"extension_size": 0, "vocab_size": 300}, gates={"on_failure": "register"})
    statuses = {check.name: check.status for check in run_report(run).gates.checks}
    assert statuses["min_token_reduction"] == "skip"
    assert {statuses[name] for name in ("max_token_growth.retention", "max_retention_bpb_ratio")} == {"fail"}
    assert "max_token_growth.target" in statuses
    assert "extend.keep.like_retention.path=YOUR_TEXT" in describe(run, {})
    assert re.search(r"English\s+takes\s+\d+%\s+more", describe(run, {}))


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"extend": {"vocab_size": 100}}, "vocab_size_too_small"),
        ({"serve_with": "llama.cpp", "extend": {"multiword_fraction": 0.5}}, "runtime_cannot_follow"),
    ],
)
def test_what_the_base_rules_out_is_refused_before_a_corpus_is_counted(project, keys, error, capsys):
    project.corpus.write_bytes(b"\xff not text")
    with pytest.raises(tokext.TokextError) as refusal:
        tokext.run(project.keys(**keys))
    assert refusal.value.name == error
    (project.root / "run.yaml").write_text(json.dumps(project.keys(**keys)))
    assert main(["run", "-c", str(project.root / "run.yaml"), "--dry-run"]) == 2
    assert error in capsys.readouterr().err


def test_a_keep_corpus_may_not_be_only_the_tested_text(project):
    extend = {"extension_size": 60, "vocab_size": "base", "keep": {"prose": {"path": "sample:retention"}}}
    with pytest.raises(tokext.TokextError) as refusal:
        tokext.run(project.keys(extend=extend))
    assert refusal.value.name == "only_scored_text"


def test_a_sweep_takes_the_smallest_size_that_costs_little(project):
    lists = ["vocab_sizes=[400,base,490,200]", "extension_sizes=[0,60]", "methods=[add]"]
    report, _ = run_sweep(project, *lists, "extend.keep.english.path=sample:english", "max_size_cost=0.005")
    sizes = {arm["name"]: arm["vocab_size"] for arm in report["arms"]}
    assert (sizes["add-size_400-60"], sizes["add-size_base-60"]) == (400, report["base"]["vocab_size"])
    assert sizes["add-size_400-0"] == 400
    assert all(arm in report["reasons"]["left out"] for arm in ("add-size_200-60", "add-size_base-0"))
    assert report["arm"] == "add-size_490-60"
    assert "400 ids make" in report["reasons"]["size"]
    recommended = yaml.safe_load((project.root / "out" / "recommended.yaml").read_text())["parameters"]
    assert recommended["extend"]["vocab_size"] == 490
