"""The pipeline's last part, and token files of a registered version."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from transformers import AutoTokenizer
from zenml.client import Client

from tests.other_scripts import sample_in
from tests.pipeline.conftest import SAMPLE, make_project
from tests.tiny_tokenizers import write_tokenizer
from tests.tokenize import helpers
from tokext import CorpusConfig, ExtendedTokenizer, TokenDataset, TokextError
from tokext.config.handoff import HandoffConfig
from tokext.config.pipeline import PipelineConfig
from tokext.measurements import EvalSet, EvalText
from tokext.pipelines.extend_and_eval import extend_and_eval
from tokext.pipelines.runtime.launch import run_report
from tokext.registry.handoff import handoff
from tokext.steps.support.pinning import fingerprint_corpus
from tokext.steps.token_files import tokenize_corpus, tokenize_part

LINES = {
    language: [line for line in text.splitlines() if line.strip()]
    for language, text in (("bengali", sample_in("bengali")), ("hindi", SAMPLE.read_text()))
}
PASSED = SimpleNamespace(model_name="name", version="1")
UNTRUSTING = {"trust_remote_code": False}


def held_out(text="held out", source=None):
    return EvalSet(texts={"target": EvalText(documents=[text], role="target", language="hindi", source=source or {})})


@pytest.fixture(scope="module", autouse=True)
def small_shards():
    with pytest.MonkeyPatch.context() as patch:
        helpers.allow_small_shards(patch)
        yield


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("tokens"))


@pytest.fixture(scope="module")
def run(project):
    """Two languages in two parts each. The Hindi corpus also holds a document of the retention text."""
    (project.root / "kept.txt").write_text("The river runs south.\n")
    for language, lines in LINES.items():
        more = ["The river runs south."] if language == "hindi" else []
        helpers.write_corpus(project.root / language, [lines[:20], lines[20:40], [*lines[40:], *more]])
    keys = project.keys(gates={"max_retention_bpb_ratio": "off"})  # one sentence is too little to decide on
    del keys["language"], keys["corpus"]
    return extend_and_eval(
        **keys,
        languages={name: {"corpus": {"path": f"{project.root}/{name}", "samples": 90}} for name in LINES},
        retention_corpus={"path": f"{project.root}/kept.txt"},
        tokenize={"output_dir": f"{project.root}/tokens", "parts": 2},
    )


def hand_off(run, folder):
    return handoff(HandoffConfig(model=f"models:/{run_report(run).model_name}/1", output_dir=str(folder)))


def test_the_hand_off_names_each_languages_files_which_hold_all_but_the_scored_text(run, project, tmp_path):
    manifest = hand_off(run, tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(manifest["hf_model_path"])
    assert list(manifest["token_files"]) == list(LINES)
    for suffix, (language, lines) in zip(("", "_1"), LINES.items(), strict=True):
        files = manifest["token_files"][language]
        held = run.steps[f"count_words{suffix}"].regular_outputs["eval_text"].load().texts
        kept = [line for line in lines if line not in held]
        assert 90 < len(kept) < len(lines)
        assert helpers.read_documents(files["path"]) == helpers.expected_ids(tokenizer, kept)
        assert Path(files["path"]).parent == project.root / "tokens" / language
        assert helpers.read_prefix(files["validation_blend"][1]) == helpers.expected_ids(tokenizer, held)
        assert len(TokenDataset(files["path"], tokenizer, 1)) == files["tokens"]

        stored = run.steps[f"tokenize_corpus{suffix}"].output.load()
        assert (stored.tokenizer, stored.blend) == (manifest["model_uri"], files["blend"])
        assert stored.tokenizer_digest == manifest["tokenizer_digest"]
        first, second, third = (Path(f"{prefix}.bin").stat().st_mtime_ns for prefix in files["blend"][1::2])
        assert first <= third < second  # the first part wrote two shards, and the second one


def test_megatron_bridge_gets_every_languages_shards_and_validation_set(run, tmp_path):
    manifest = hand_off(run, tmp_path)
    bengali, hindi = manifest["token_files"].values()
    train, valid = (bengali[key] + hindi[key] for key in ("blend", "validation_blend"))
    assert manifest["blend"] == {"train": train, "valid": valid, "test": None}
    assert json.loads((tmp_path / "blend.json").read_text()) == manifest["blend"]
    blends = [[blend[1::2], list(map(float, blend[::2]))] for blend in (train, valid)]
    assert manifest["megatron_bridge"]["dataset"] == {"blend": None, "split": None, "blend_per_split": [*blends, None]}


def test_files_of_the_earlier_rules_are_named_but_not_blended(run, tmp_path):
    path = Path(hand_off(run, tmp_path)["token_files"]["hindi"]["path"], "tokens.json")
    whole = path.read_text()
    try:
        path.write_text(json.dumps({key: value for key, value in json.loads(whole).items() if key != "rules_version"}))
        manifest = hand_off(run, tmp_path)
    finally:
        path.write_text(whole)
    assert list(manifest["token_files"]) == list(LINES)
    assert "earlier release" in manifest["warnings"][-1]
    assert "blend" not in manifest and "dataset" not in manifest["megatron_bridge"]
    assert not (tmp_path / "blend.json").exists()
    (tmp_path / "blend.json").write_text('{"train": "mine"}')
    assert "blend" in hand_off(run, tmp_path)
    (tmp_path / "checkpoint" / "config.json").unlink()
    hand_off(run, tmp_path)  # which fetches the whole folder again
    assert (tmp_path / "blend.json").read_text() == '{"train": "mine"}'


def test_files_that_are_gone_or_of_another_tokenizer_are_not_handed_off(run, project, tmp_path):
    folder = Path(hand_off(run, tmp_path / "job")["token_files"]["hindi"]["path"])
    moved = shutil.move(folder, tmp_path / "moved")
    try:
        assert "has no whole tokens.json" in hand_off(run, tmp_path / "job")["warnings"][-1]
        helpers.run(project.base, project.corpus, folder)
        manifest = hand_off(run, tmp_path / "job")
        assert "another tokenizer's ids" in manifest["warnings"][-1]
        assert list(manifest["token_files"]) == ["bengali"]
        assert "blend" not in manifest  # a job would train on one language of two
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        shutil.move(moved, folder)


def test_an_alias_is_taken_as_the_tokenizer_and_recorded_as_its_version(run, project, tmp_path):
    manifest = hand_off(run, tmp_path / "job")
    files = helpers.run(f"models:/{run_report(run).model_name}@candidate", project.root / "bengali", tmp_path / "out")
    assert (files.tokenizer, files.tokenizer_digest) == (manifest["model_uri"], manifest["tokenizer_digest"])
    tokenizer = AutoTokenizer.from_pretrained(manifest["hf_model_path"])
    assert helpers.read_documents(files.path) == helpers.expected_ids(tokenizer, LINES["bengali"])


@pytest.mark.parametrize("name", ["0.jsonl", "new.jsonl"])
def test_a_part_refuses_a_corpus_that_has_changed_since_the_run_began(project, tmp_path, name):
    corpus = helpers.write_corpus(tmp_path / "corpus", [["one"], ["two"]])
    source = fingerprint_corpus(CorpusConfig(path=str(corpus)))
    inputs = PASSED, ExtendedTokenizer(project.base), source, held_out(), "hindi"
    tokenize_part.entrypoint(*inputs, {"output_dir": f"{tmp_path}/out", "parts": 2, **UNTRUSTING}, 1)
    (corpus / name).write_text('{"text": "later"}\n')
    with pytest.raises(TokextError, match="corpus_changed"):
        tokenize_part.entrypoint(*inputs, {"output_dir": f"{tmp_path}/out", "parts": 2, **UNTRUSTING}, 0)
    assert [path.name[:11] for path in tmp_path.glob("out/**/*.bin")] == ["shard-00001"]


def test_another_vocabularys_files_leave_the_earlier_ones_in_place(project, tmp_path):
    source = fingerprint_corpus(CorpusConfig(path=str(project.corpus)))
    for folder in (project.base, write_tokenizer(tmp_path / "other", "gpt2")):
        keys = {"output_dir": f"{tmp_path}/out"}
        tokenize_corpus.entrypoint(PASSED, ExtendedTokenizer(folder), source, held_out(), "hindi", keys | UNTRUSTING)
    assert [len(list(folder.glob("shard-*.bin"))) for folder in tmp_path.glob("out/hindi/*")] == [1, 1]


@pytest.mark.parametrize("cap", ["samples", "num_docs"])
@pytest.mark.parametrize("keys", [{}, {"whole_corpus": True}, {"whole_corpus": False}])
def test_the_caps_for_learning_tokens_apply_only_on_request(project, tmp_path, cap, keys):
    texts = ["one river", "two rivers", "three rivers"]
    corpus = helpers.write_corpus(tmp_path / "corpus", [texts])
    source = fingerprint_corpus(CorpusConfig(path=str(corpus), max_doc_chars=3, **{cap: 2}))
    inputs = PASSED, ExtendedTokenizer(project.base), source, held_out("one", source.pinned), "hindi"
    files = tokenize_corpus.entrypoint(*inputs, {"output_dir": f"{tmp_path}/out", **keys, **UNTRUSTING})
    kept = texts[1:] if keys.get("whole_corpus", True) else ["two"]
    assert helpers.read_documents(files.path) == helpers.expected_ids(AutoTokenizer.from_pretrained(project.base), kept)


def test_a_failed_result_gets_no_token_files(project, tmp_path, mlflow):
    gates = {"min_token_reduction": 0.99, "on_failure": "register"}
    tokenize = {"output_dir": f"{tmp_path}/tokens", "parts": 2}
    report = run_report(project.run(gates=gates, tokenize=tokenize))
    assert not (tmp_path / "tokens").exists()
    assert "tokext.token_files" not in mlflow.get_model_version(report.model_name, report.version).tags


def test_an_unknown_end_of_text_token_is_refused_before_any_scoring(project, tmp_path):
    with pytest.raises(TokextError, match="missing_special_token"):
        project.run(tokenize={"output_dir": f"{tmp_path}/tokens", "eos_token": "<|nothing|>"})
    assert "score_base" not in Client().list_pipeline_runs(sort_by="desc:created", size=1).items[0].steps


def test_a_folder_that_cannot_be_written_is_refused_before_any_step(project):
    with pytest.raises(TokextError, match="output_not_writable"):
        project.run(tokenize={"output_dir": f"{project.corpus}/tokens"})


def test_token_files_need_text_that_is_not_scored():
    with pytest.raises(TokextError, match="corpus_source_unset"):
        PipelineConfig.parse({"tokenizer": "models:/name/1", "tokenize": {"output_dir": "tokens"}})
