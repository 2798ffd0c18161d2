"""Several languages to extend for, and several to keep, in one run."""

import json
from pathlib import Path

import pytest
import yaml

from tests.other_scripts import sample_in
from tests.pipeline.conftest import make_project
from tests.pipeline.previews import assert_readable_previews
from tokext import TokextError
from tokext.artifacts import Documents, Fingerprint
from tokext.cli.main import main
from tokext.config.pipeline import PipelineConfig
from tokext.config.sweep import SweepConfig
from tokext.inference.loading import CheckedModel
from tokext.measurements import EvalSet, EvalText
from tokext.pipelines.extend_and_eval import extend_and_eval
from tokext.pipelines.runtime.launch import describe, run_report
from tokext.steps import texts
from tokext.steps.support.dashboards import describe_pages

NAMES = ["bengali", "gujarati", "hindi"]
TEXT = {"corpus": {"path": "a.txt"}}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("languages"))
    for name in NAMES:
        (project.root / f"{name}.txt").write_text(sample_in(name))
    (project.root / "french.txt").write_text("La rivière coule vers le sud.\n")
    (project.root / "unlike.txt").write_text("Nothing here is in the language.\n")
    languages = {name: {"corpus": {"path": f"{project.root}/{name}.txt"}} for name in reversed(NAMES)}
    languages["gujarati"]["eval_corpus"] = {"path": f"{project.root}/unlike.txt"}
    shared = {key: value for key, value in project.keys().items() if key not in ("language", "corpus")}
    return shared | {"languages": languages, "retention_corpora": {"french": {"path": f"{project.root}/french.txt"}}}


def test_each_language_has_its_figures_and_one_bad_language_fails_the_run(keys, mlflow, monkeypatch):
    loaded, load = [], CheckedModel.load
    monkeypatch.setattr(CheckedModel, "load", lambda model, *more: loaded.append(model.model_id) or load(model, *more))
    run = extend_and_eval(**keys)
    assert len(loaded) == len(set(loaded)) == 2
    report = run_report(run)
    assert report.model_name.endswith("-bengali-gujarati-hindi")
    assert [check.name for check in report.gates.checks if check.status == "fail"] == ["min_token_reduction.gujarati"]
    assert report.aliases == ["candidate"]
    gates = {check.name for check in report.gates.checks}
    assert {"max_retention_bpb_ratio.french", *(f"max_target_bpb_ratio.{name}" for name in NAMES)} <= gates

    metrics = mlflow.get_run(report.mlflow_run_id).data.metrics
    assert metrics["gujarati_token_reduction"] == metrics["french_token_reduction"] == 0
    assert metrics["token_reduction"] == metrics["bengali_token_reduction"] > 0.05 < metrics["hindi_token_reduction"]
    assert len({metrics[f"{name}_bpb"] for name in [*NAMES, "french", "retention"]}) == 5
    assert metrics["training_words"] == sum(metrics[f"{name}_training_words"] for name in NAMES)
    assert metrics["gujarati_training_words"] == len(sample_in("gujarati").split()) > metrics["hindi_training_words"]
    datasets = [each.dataset for each in mlflow.get_run(report.mlflow_run_id).inputs.dataset_inputs]
    assert sorted(each.name.split()[-1] for each in datasets) == [f"{name}.txt" for name in NAMES]
    assert len({each.digest for each in datasets}) == len(NAMES)
    assert_readable_previews(run)
    for shown in (describe(run, describe_pages(run)), Path(report.report_uri).read_text()):
        for name in map(str.title, NAMES):
            assert f"Bits per byte, {name}" in shown and f"Tokens per word, {name}" in shown


def test_a_sweep_measures_each_language_and_recommends_a_config_that_runs(keys, tmp_path, capsys):
    more = {"methods": ["add"], "extension_sizes": [60, 120], "engines": ["subword"], "output_dir": str(tmp_path / "s")}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(keys | more))
    assert main(["sweep", "-c", f"{tmp_path}/sweep.yaml", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert all(arm["against_base"]["hindi"]["value"] < 0 for arm in report["arms"])
    assert [c["name"] for c in report["gates"]["checks"] if c["status"] == "fail"] == ["min_token_reduction.gujarati"]
    assert "french_bpb_ratio" in report["engines"][0]["metrics"]
    assert [target.language for target in PipelineConfig.parse(report["recommended"]).targets] == NAMES


def test_spelling_and_order_do_not_matter_and_the_keys_survive_a_round_trip():
    config = PipelineConfig.parse({"languages": {"th": TEXT | {"weight": 2}, "Hindi": TEXT}})
    assert [(target.language, target.weight) for target in config.targets] == [("hindi", 1), ("thai", 2)]
    assert list(config.as_configured()) == ["languages"]
    assert PipelineConfig.parse(config.as_configured()) == config


@pytest.mark.parametrize(
    ("stored", "own", "inherited"),
    [
        ("hindi", "devanagari", False),
        ("devanagari", "hindi", False),
        ("devanagari", "thai", True),
        ("hindi", "marathi", True),
    ],
)
def test_a_parents_text_is_inherited_unless_it_is_in_the_runs_own_language(monkeypatch, stored, own, inherited):
    text = EvalText(documents=["text"], role="inherited", language=stored, source={})
    monkeypatch.setattr(texts, "_stored_texts", lambda *_: {stored: text})
    base = Fingerprint(digest="", pinned={"model_id": "models:/m/1"})
    gathered = texts.gather_texts.entrypoint(base, EvalSet(texts={}), [own], [Documents(["own"], {})])
    assert list(gathered.texts) == (["target", stored] if inherited else ["target"])


def test_a_sweeps_other_corpus_may_have_the_languages_name_without_taking_its_place():
    keys = {"language": "hindi", "corpus": {"path": "a.txt"}, "other_corpora": {"hindi": {"path": "sample:english"}}}
    given = texts.read_given_texts(SweepConfig.parse(keys))
    base = Fingerprint(digest="", pinned={"model_id": "base"})
    gathered = texts.gather_texts.entrypoint(base, given, ["hindi"], [Documents(["own"], {})]).texts
    assert (gathered["target"].documents, gathered["hindi"].role) == (["own"], "counted")


def test_calibration_follows_every_corpus_of_the_run():
    engine = {"method": "calibrated", "calibrated": {"retention_corpus": {"path": "en.txt"}}}
    keys = {
        "languages": {"thai": {"corpus": {"path": "th.txt"}}, "hindi": {"corpus": {"path": "hi.txt"}}},
        "retention_corpora": {"french": {"path": "fr.txt"}},
    }
    run, sweep = (
        PipelineConfig.parse(keys | {"init_embeddings": engine}),
        SweepConfig.parse(keys | {"engines": [engine]}),
    )
    for options in (run.init_embeddings, sweep.engines[0]):
        paths = {corpus.path for corpus in options.engine_options.corpora.values()}
        assert paths == {"en.txt", "fr.txt", "hi.txt", "th.txt"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"languages": {"hindi": TEXT}, "language": "thai"}, "invalid_value: `languages` and `language`"),
        ({"languages": {"hindi": TEXT, "hi": TEXT}}, "invalid_value: `languages` names one language twice"),
        ({"languages": {"klingon": TEXT}}, "unknown_language"),
        ({"languages": {"hindi": {}}}, "corpus_source_unset: .*languages.hindi.corpus"),
        ({"languages": {"hindi": TEXT | {"weight": 0}}}, "invalid_value: `languages.hindi.weight`"),
        (
            {"languages": {"hindi": TEXT, "thai": TEXT}, "extend": {"remove_script": "thai"}},
            "invalid_value: `extend.script",
        ),
        ({"languages": {"hindi": TEXT}, "retention_corpora": {"hindi": TEXT["corpus"]}}, "invalid_value: `hindi`"),
        ({"retention_corpora": {"a b": TEXT["corpus"]}}, "invalid_value: `a b`"),
        ({"model_id": "models:/m@trained"}, "corpus_source_unset"),
        ({"languages": {"hindi": TEXT, "thai": TEXT}, "init_embeddings": {"method": "focus"}}, "missing_fasttext"),
        ({"tokenizer": "./folder"}, "corpus_source_unset"),
        ({"tokenizer": "models:/m/1", "eval_corpus": TEXT["corpus"]}, "missing_key: .* Set `language`"),
        ({"tokenizer": "models:/m/1", "extend": {"terms": ["Pay"]}}, "invalid_value: `tokenizer` adds no terms"),
        ({"tokenizer": "models:/m/1", "eval_init": {"probe_steps": 1}}, "corpus_source_unset: the engine or"),
    ],
)
def test_bad_keys_are_refused(keys, message):
    with pytest.raises(TokextError, match=f"^{message}"):
        PipelineConfig.parse(keys)
