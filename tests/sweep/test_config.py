import pytest
import yaml

from tokext import TokextError
from tokext.cli.main import main
from tokext.config.pipeline import PipelineConfig, read_pipeline_file
from tokext.config.sweep import SweepConfig
from tokext.report.output import without_interpolation


def test_a_runs_file_serves_and_a_list_beats_its_key():
    keys = {"corpus": {"path": "x"}, "extend": {"method": "replace", "extension_size": 7, "target_script_only": True}}
    config = SweepConfig.parse(keys | {"extension_sizes": [9, 8, 9]})
    assert [arm.name for arm in config.arms] == ["replace-8", "replace-9"]
    run = PipelineConfig.parse(config.run_keys(config.arms[1]))
    assert (run.extend.method, run.extend.extension_size, run.extend.target_script_only) == ("replace", 9, True)


def test_expand_takes_no_multiword_tokens_and_smaller_corpora_get_one_curve():
    config = SweepConfig.parse({"extension_sizes": "5", "multiword_fractions": [0.5], "corpus_sizes": [3]})
    names = ["add-multiword0.5-5", "replace-multiword0.5-5", "expand-5", "add-multiword0.5-5-docs3"]
    assert [arm.name for arm in config.arms] == names


def test_engines_add_to_the_shared_keys_and_are_named_by_what_differs():
    shared = {"untie": True, "subword": {"num_samples": 0}}
    engines = ["baseline", "subword", {"subword": {"input_averaging": "max_char"}}]
    config = SweepConfig.parse({"init_embeddings": shared, "engines": engines})
    assert config.engine_names == ["baseline", "subword", "subword subword.input_averaging=max_char"]
    assert {(engine.untie, engine.subword.num_samples) for engine in config.engines} == {(True, 0)}
    assert SweepConfig.parse(config.as_configured()) == config


def test_a_calibrated_engine_fits_on_the_corpus_as_in_a_run():
    shared = {"calibrated": {"retention_corpus": {"path": "english"}}}
    config = SweepConfig.parse({"init_embeddings": shared, "engines": ["subword", "calibrated"]})
    assert [len(engine.engine_options.corpora) for engine in config.engines] == [0, 2]
    assert config.engines[1].calibrated.corpus == config.corpus
    assert "corpus" not in config.run_keys(config.arms[0], config.engines[1])["init_embeddings"]["calibrated"]


def test_an_engine_with_a_corpus_of_its_own_takes_no_key_from_the_runs():
    shared = {"method": "calibrated", "calibrated": {"retention_corpus": {"path": "english"}}}
    keys = {"corpus": {"path": "a", "skip_docs": 5}, "engines": [{"calibrated": {"corpus": {"path": "b"}}}]}
    config = SweepConfig.parse(SweepConfig.parse(keys | {"init_embeddings": shared}).as_configured())
    assert config.engines[0].calibrated.corpus.as_configured() == {"path": "b"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("method=add", "unknown_key: `method` is not a key"),
        ("methods=[add,append]", "unknown_method: `methods.1`"),
        ("methods=[]", "invalid_value: `methods`"),
        ("extension_sizes=[0]", "invalid_value: `extension_sizes.0`"),
        ("engines=[sobword]", "unknown_method: `engines.0.method`"),
        ("engines=[calibrated]", "corpus_source_unset: `engines.0.method=calibrated` needs"),
        ("engines=[subword,subword]", "invalid_value: two of `engines`"),
        ("multiword_fractions=[0.5] extend.pretokenizer=keep", "invalid_value: `multiword_fractions` edits"),
        ("corpus.path=x corpus.samples=5 corpus_sizes=[5]", "invalid_value: `corpus_sizes`"),
        ("other_corpora.target.path=x", "invalid_value: `target` can't name"),
        ("other_corpora.marathi.pth=x", "unknown_key: `other_corpora.marathi.pth`"),
        ("language=thai", "corpus_source_unset"),
        ("output_dir=.", "output_dir_not_empty"),
        ("output_dir=out model_id=out/arms/add-5", "output_overlaps_input"),
    ],
)
def test_refusals(overrides, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    assert main(["sweep", *overrides.split()]) == 2
    assert capsys.readouterr().err.startswith(message)


def test_a_value_that_looks_like_an_interpolation_reads_back_as_it_was(tmp_path):
    keys = {"corpus": {"path": "a${b}/c\\${d}\\e", "hf_data_files": ["${x}"]}}
    (tmp_path / "run.yaml").write_text(yaml.safe_dump({"parameters": without_interpolation(keys)}))
    assert read_pipeline_file(str(tmp_path / "run.yaml"))[0] == keys


def test_a_language_in_ascii_letters_is_swept_without_replace_unless_that_is_asked_for():
    keys = {"language": "swahili", "corpus": {"path": "a.txt"}}
    assert {arm.method for arm in SweepConfig.parse(keys).arms} == {"add", "expand"}
    for asked in ({"methods": ["add", "replace"]}, {"extend": {"method": "replace"}}):
        with pytest.raises(TokextError, match=r"^needs_own_script"):
            SweepConfig.parse(keys | asked)
