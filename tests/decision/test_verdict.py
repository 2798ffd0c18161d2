import re
import shlex

import pytest

from tests.decision.reports import report
from tests.golden.stored import stored
from tokext.artifacts import Check, RunReport
from tokext.config.corpus import CorpusConfig
from tokext.config.pipeline import PipelineConfig
from tokext.config.reader import apply_overrides
from tokext.decision.facts import retention_facts
from tokext.decision.verdict import run_verdict

THREE = ("hindi", "thai", "ukrainian")
IDS = Check(name="keep_ids", status="fail", detail="the ids of models:/m/2 would change; extend that version")
GAIN = Check(name="min_gain_over_ready", status="fail", detail="0.20% fewer tokens than version 2; needs 1.00% fewer")


def words(verdict):
    return " ".join([verdict.headline, *verdict.parts.values(), verdict.command or "", verdict.basis, *verdict.notes])


def test_a_good_run_states_its_gain_and_cost_and_offers_the_hand_off():
    verdict = run_verdict(report())
    assert (verdict.outcome, list(verdict.parts)) == ("good", ["Gain", "Cost", "Normal?", "Next"])
    assert verdict.parts["Gain"].startswith("Hindi takes 70% fewer tokens.")
    assert "Hindi 58% worse and English 0.1% worse" in verdict.parts["Cost"]
    assert verdict.parts["Normal?"].startswith("Yes.")
    assert verdict.command == "tokext handoff models:/HuggingFaceTB-SmolLM2-135M-hindi/3"
    for fact in ("2026-03-01", "1,900,000 words of data/hindi/train.jsonl.gz", "120,000 words", "26 kB of Hindi"):
        assert fact in verdict.basis


def test_every_language_is_named_and_none_is_called_by_its_role():
    verdict = run_verdict(report(THREE, {"thai_bpb_ratio": 0.9, "ukrainian_token_reduction": 0.2}))
    assert verdict.parts["Gain"].startswith("Hindi takes 70% fewer tokens, Thai 70% fewer and Ukrainian 20% fewer.")
    assert "Hindi 58% worse, Thai 10.0% better, Ukrainian 58% worse and English" in verdict.parts["Cost"]
    assert not re.search("target|retention", words(verdict))


def test_the_demo_is_never_called_ready():
    verdict = run_verdict(report(demo=True, kept="sample:english"))
    assert verdict.outcome == "demo" and "corpus.path=" in verdict.command
    assert not re.search("ready|handoff", words(verdict))


def test_the_bundled_retention_sample_is_a_caution():
    assert "`retention_corpus`" in run_verdict(report(kept="sample:english")).parts["Caution"]


@pytest.mark.parametrize("gates", [{"max_target_bpb_ratio": "off"}, {"max_target_bpb_ratio": 10}])
def test_a_loosened_gate_does_not_make_a_cost_normal(gates):
    verdict = run_verdict(report(figures={"target_bpb_ratio": 9.0}, gates=gates))
    assert verdict.outcome == "caution" and not verdict.headline.startswith("Good")
    assert verdict.parts["Normal?"].startswith("No.") and "800% worse" in verdict.parts["Cost"]


@pytest.mark.parametrize(
    ("run", "override"),
    [
        (report(figures={"tokens_spliced": 312}), "extend.extension_size=312"),
        (report(figures={"token_reduction": 0.01}), "extend.extension_size=8000"),
        (report(THREE, {"thai_token_reduction": -0.01}), "languages.thai.weight=2"),
        (report(figures={"target_bpb_ratio": 9.0}), "init_embeddings.method=calibrated"),
        (report(figures={"retention_bpb_ratio": 1.1}), "init_embeddings.method=calibrated"),
        (report(figures={"retention_bpb_ratio": 1.1, "retention_lines_changed": 9}), "extend.target_script_only=true"),
        (
            report(figures={"retention_bpb_ratio": 2, "retention_lines_changed": 9}, method="expand"),
            "extend.method=add",
        ),
        (report(more=[IDS]), "model_id=models:/m/2"),
        (report(more=[GAIN]), "registry.name=NEW_NAME"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failed_gate_gives_keys_that_a_run_accepts_and_no_hand_off(run, override):
    verdict = run_verdict(run)
    failed = next(check for check in run.gates.checks if check.status == "fail")
    assert verdict.outcome == "failed" and failed.name in verdict.parts["Why"]
    assert "handoff" not in words(verdict) and "ready for" not in words(verdict)
    overrides = shlex.split(verdict.command)[4:]
    assert override in overrides
    one, block = len(run.texts) == 2, {"corpus": {"path": "text"}}
    keys = {"language": "hindi", **block} if one else {"languages": dict.fromkeys(THREE, block)}
    keys["extend"] = {"method": run.details.method}
    assert PipelineConfig.parse(apply_overrides(keys, overrides)) != PipelineConfig.parse(keys)


@pytest.mark.parametrize("name", ["reports/run.json", "reports/run_with_every_step.json"])
def test_a_report_of_the_first_release_gets_a_verdict(name):
    old = RunReport.model_validate(stored(name))
    verdict = run_verdict(old)
    assert f"{old.metrics['token_reduction']:.0%} fewer tokens" in verdict.parts["Gain"]
    assert ("handoff" in verdict.command) == old.gates.passed


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("sample:english", "English"),
        ("/data/english/news.txt", "English"),
        ("s3://key:secret@bucket/french_wiki.jsonl", "French"),
        ("/home/german/hindi/general.txt", "the text of general.txt"),
        ("english_and_french.txt", "the text of english_and_french.txt"),
    ],
)
def test_the_text_to_keep_is_named_after_a_language_only_if_its_file_is(path, name):
    facts = retention_facts(CorpusConfig(path=path), ["hindi"])
    assert facts.name == name and "secret" not in facts.source
