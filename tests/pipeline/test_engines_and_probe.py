"""What engines and the probe read from outside: pinned, cached by contents, and kept apart from the scored text."""

import pytest

from tests.file_server import serving
from tests.pipeline.conftest import executed
from tests.pipeline.previews import assert_readable_previews
from tokext import TokextError
from tokext.config.init_embeddings import InitOptions
from tokext.languages import resolve_language
from tokext.pipelines.runtime.launch import run_report
from tokext.stages.init_embeddings.context import InitContext
from tokext.steps.support import pinning
from tokext.steps.support.pinning import check_engine_unchanged, fingerprint_engine, with_pinned_inputs


def fingerprint(keys):
    return fingerprint_engine(InitOptions.parse(keys), resolve_language("hindi"))


def test_a_run_learns_from_no_scored_text_and_follows_the_engines_corpus(project, mlflow, monkeypatch):
    read, documents = [], InitContext.documents
    monkeypatch.setattr(
        InitContext, "documents", lambda *arguments: (read.append(text) or text for text in documents(*arguments))
    )
    lines, retained, own = (
        project.corpus.read_text().splitlines(),
        project.root / "retained.txt",
        project.root / "own.txt",
    )
    retained.write_text("The river runs south.")
    own.write_text("\n".join([*lines, retained.read_text()]))
    keys = {
        "retention_corpus": {"path": str(retained)},
        "init_embeddings": {"method": "focus", "focus": {"corpus": {"path": str(own)}, "epochs": 1}},
        "eval_init": {"max_docs": 2, "probe_steps": 2, "probe_batch_size": 50, "probe_passage_bytes": 60},
    }
    run = project.run(**keys)
    assert_readable_previews(run)

    held = run.steps["count_words"].regular_outputs["eval_text"].load().texts
    assert read == [line for line in lines if line not in held] != lines
    passages = run.steps["read_probe_text"].output.load().texts
    assert len(passages) == 100
    assert all(any(passage in line for line in read) for passage in passages)
    metrics = mlflow.get_run(run.run_metadata["mlflow_run_id"]).data.metrics
    (result,) = run.steps["score_checkpoint"].output.load().scores["target"].report.results.values()
    assert [point.bpb for point in result.probe_curve] == pytest.approx(
        [metrics["target_bpb"], metrics["target_probe_bpb"]]
    )
    assert metrics["base_target_probe_bpb"] < metrics["base_target_bpb"]

    own.write_text("\n".join(lines[:60]))
    again = project.run(**keys)
    assert executed(again) == {"init_embeddings", "verify_checkpoint", "score_checkpoint"}
    assert run_report(again).new_version


@pytest.mark.parametrize(
    ("method", "block"),
    [
        ("focus", {"corpus": {"path": "input/a.txt"}}),
        ("focus", {"fasttext_model": "input/a.txt"}),
        ("subword", {"input_averaging": "bert_weighted", "bert_model": "./input"}),
        ("subword", {"output_averaging": "gemma_weighted", "gemma_model": "./input"}),
    ],
)
def test_local_inputs_are_judged_by_contents_and_found_from_any_folder(tmp_path, monkeypatch, method, block):
    file, keys = tmp_path / "input" / "a.txt", {"method": method, method: block}
    file.parent.mkdir()
    file.write_text("one")
    monkeypatch.chdir(tmp_path)
    found = fingerprint(keys)
    monkeypatch.chdir(file.parent)
    pinned = InitOptions.parse(with_pinned_inputs(keys, found))
    file.touch()
    check_engine_unchanged(found, pinned)
    file.write_text("two")
    with pytest.raises(TokextError, match=r"^engine_input_changed"):
        check_engine_unchanged(found, pinned)
    assert fingerprint(keys | {"method": "baseline"}) == fingerprint({})


def test_the_languages_encoder_is_pinned_to_a_commit(monkeypatch):
    commits = {"main": "a" * 40, "next": "b" * 40}
    monkeypatch.setattr(pinning, "resolve_commit", lambda model: commits[model.revision or "main"])
    block = {"input_averaging": "bert_weighted"}
    old, new = fingerprint({"subword": block}), fingerprint({"subword": block | {"bert_revision": "next"}})
    assert old.pinned == {"bert_model": "google/muril-base-cased", "bert_revision": "a" * 40}
    assert old.digest != new.digest


def test_a_url_is_judged_by_what_it_serves_and_not_by_its_signature():
    def digest(signature):
        return fingerprint({"method": "focus", "focus": {"fasttext_url": f"{server.url}/v.bin?s={signature}"}}).digest

    with serving(b"one") as server:
        first = digest(1)
        assert digest(2) == first
        server.body = b"two"
        assert digest(1) != first
