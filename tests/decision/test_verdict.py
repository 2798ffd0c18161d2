import re
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.decision.reports import report
from tokext.artifacts import Check
from tokext.config.pipeline import PipelineConfig
from tokext.config.reader import apply_overrides
from tokext.decision.facts import remake_token_files, retention_name, source_of
from tokext.report.remedies import run_command
from tokext.report.verdict import run_verdict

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


def test_stale_token_files_are_a_caution_and_not_a_footnote():
    verdict = run_verdict(report(facts={"displaced_version": 2, "notes": ["Another."]}))
    assert verdict.parts["Caution"].startswith(remake_token_files([2])) and verdict.notes[1:] == ["Another."]


def test_a_figure_from_little_text_is_called_rough():
    (note,) = run_verdict(report()).notes
    assert "less than 5 kB of English, so those figures are rough" in note


@pytest.mark.parametrize("gates", [{"max_target_bpb_ratio": "off"}, {"max_target_bpb_ratio": 10}])
def test_a_loosened_gate_does_not_make_a_cost_normal(gates):
    verdict = run_verdict(report(figures={"target_bpb_ratio": 9.0}, gates=gates))
    assert verdict.outcome == "caution" and not verdict.headline.startswith("Good")
    assert verdict.parts["Normal?"].startswith("No.") and "800% worse" in verdict.parts["Cost"]


@pytest.mark.parametrize(
    ("run", "override"),
    [
        (report(figures={"tokens_spliced": 312}), "extend.extension_size=312"),
        (report(figures={"token_reduction": 0.04}, last_doubling_gain=0.03), "extend.extension_size=8000"),
        (report(figures={"token_reduction": 0.04}, last_doubling_gain=0.01), "gates.min_token_reduction=0.04"),
        (report(THREE, {"thai_token_reduction": 0.04}, last_doubling_gain=0.03), "languages.thai.weight=2"),
        (report(THREE, {"thai_token_reduction": -0.01}, last_doubling_gain=0.03), "gates.min_token_reduction=off"),
        (report(figures={"target_bpb_ratio": 9.0}), "init_embeddings.method=calibrated"),
        (report(figures={"retention_bpb_ratio": 1.1}), "init_embeddings.method=calibrated"),
        (report(figures={"retention_bpb_ratio": 1.1, "retention_lines_changed": 9}), "extend.target_script_only=true"),
        (
            report(figures={"retention_bpb_ratio": 2, "retention_lines_changed": 9}, method="expand"),
            "extend.method=add",
        ),
        (report(figures={"target_bpb_ratio": 9.0}, engine="calibrated"), "gates.max_target_bpb_ratio=9"),
        (
            report(figures={"target_bpb_ratio": 1.02}, gates={"max_target_bpb_ratio": 1.01}, engine="calibrated"),
            "init_embeddings.calibrated.tokens=320000",
        ),
        (
            report(figures={"retention_bpb_ratio": 1.1}, engine="calibrated"),
            "init_embeddings.calibrated.retention_corpus.path=YOUR_TEXT",
        ),
        (report(more=[IDS], facts={"guarded_version": "models:/m/2"}), "model_id=models:/m/2"),
        (report(more=[GAIN]), "registry.name=HuggingFaceTB-SmolLM2-135M-hindi-b"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failed_gate_gives_keys_that_a_run_accepts_and_no_hand_off(run, override):
    verdict = run_verdict(run)
    failed = next(check for check in run.gates.checks if check.status == "fail")
    assert verdict.outcome == ("caution" if failed == GAIN else "failed") and failed.name in verdict.parts["Gate"]
    assert "handoff" not in words(verdict) and "ready for" not in words(verdict)
    tokext, command, *overrides = shlex.split(verdict.command)
    assert (tokext, command) == ("tokext", "run") and override in overrides[:2]
    before, after = PipelineConfig.parse(run.details.facts.keys), PipelineConfig.parse(apply_overrides({}, overrides))
    changed = {key for key, value in after if value != getattr(before, key)}
    assert changed == {override.partition("=")[0].partition(".")[0]}
    assert all(word in verdict.parts["Next"] for word in re.findall(r"YOUR_\w+", verdict.command))


@pytest.mark.parametrize(("kept", "fitted"), [("english.txt", "sample:english"), ("sample:english", "YOUR_TEXT")])
def test_calibrated_is_never_sent_to_the_text_that_is_tested(kept, fitted):
    command = run_verdict(report(figures={"target_bpb_ratio": 9.0}, kept=kept)).command
    assert f"init_embeddings.calibrated.retention_corpus.path={fitted}" in shlex.split(command)


ODD_TEXT = st.text("ab =.,'\"\\$[]{}#:*\nहि", max_size=8) | st.sampled_from(["null", "~", "[a]", "{a: b}"])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(ODD_TEXT, st.lists(ODD_TEXT), st.sampled_from(["thai", "a.b", "a b"]))
def test_a_command_gives_back_any_keys(text, terms, name):
    keys = {"corpus": {"path": text, "samples": "5"}, "extend": {"terms": terms}, "languages": {name: {"weight": "2"}}}
    words = shlex.split(run_command(keys, {"corpus.samples": 7}))
    assert apply_overrides({}, words[2:]) == keys | {"corpus": {"path": text, "samples": "7"}}


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("sample:english", "English"),
        ("sample:retention", "English"),
        ("/data/english/news.txt", "English"),
        ("s3://key:secret@bucket/french_wiki.jsonl", "French"),
        ("/home/german/hindi/general.txt", "the text of general.txt"),
        ("english_and_french.txt", "the text of english_and_french.txt"),
    ],
)
def test_the_text_to_keep_is_named_after_a_language_only_if_its_file_is(path, name):
    source = source_of({"path": path})
    assert retention_name(source, ["hindi"]) == name and "secret" not in source
