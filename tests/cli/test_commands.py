import json
import logging
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer
from tokext.cli.commands import COMMANDS
from tokext.cli.main import main

ROOT = Path(__file__).parents[2]


def test_the_stages_chain_from_a_file_and_overrides(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "base", write_tokenizer(tmp_path / "tokenizer", "specials_last"))
    Path("extend.yaml").write_text(
        "model_id: base\nlanguage: hi\nmethod: add\ncorpus: {path: 'sample:hindi', samples: null}"
    )

    def run(line):
        assert main(line.split()) == 0
        return capsys.readouterr().out

    summary = json.loads(run("extend method=replace -c extend.yaml extension_size=90 output_dir=out --json"))
    assert (summary["method"], summary["tokens_spliced"]) == ("replace", 90)
    assert "out/model" in run("init-embeddings base_model=base extended_tokenizer=out/replace output_dir=out/model")
    assert "No fault found." in run("verify out/model base=base")
    assert "Tokens per word" in run("evaluate tokenizer=out/model corpus.path=sample:hindi").splitlines()[1]
    table = run("eval-init base_model=base models=[out/model] data_file=sample:hindi max_docs=2")
    assert all(text in table for text in ("base_model (reference)", "Δ BPB", "don't compare across tokenizers"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("extnd", "unknown_command: `extnd` is not a command. Did you mean `extend`?"),
        (
            "extend model_id=m corpus.path=c extention_size=5",
            "unknown_key: `extention_size` is not a key. Did you mean `extension_size`?",
        ),
        ("extend model_id=m corpus.pth=c", "unknown_key: `corpus.pth` is not a key. Did you mean `corpus.path`?"),
        ("extend model_id=m", "corpus_source_unset: "),
        ("extend corpus.path=c", "missing_key: `model_id` is not set."),
        ("extend model_id=m corpus=c", "invalid_value: `corpus` can't be 'c'. It should be a block of keys."),
        ("extend model_id=m corpus.path=c extension_size=0", "invalid_value: `extension_size` can't be '0'."),
        ("extend model_id=m corpus.path=c extension_size=99999999999999999999", "invalid_value: `extension_size`"),
        ("extend -c nowhere.yaml", "missing_config_file: "),
        ("extend model_id", "invalid_override: "),
        ("eval_init models=[] data_file=sample:hindi", "empty_models: "),
        ("run extension_size=5", "unknown_key: `extension_size` is not a key. Did you mean `extend.extension_size`?"),
        ("run language=tamil", "corpus_source_unset: "),
        ("run language=klingon corpus.path=c", "unknown_language: "),
        ("run init_embeddings.method=magic", "unknown_method: "),
        ("run gates.max_target_bpb_ratio=high", "invalid_value: `gates.max_target_bpb_ratio` can't be 'high'."),
    ],
)
def test_a_users_error_is_one_named_line(line, message, capsys):
    assert main(line.split()) == 2
    printed = capsys.readouterr()
    assert printed.err.startswith(message)
    assert (printed.err.count("\n"), printed.out) == (1, "")


def test_advice_on_a_corpus_names_its_block(tmp_path, capsys):
    (notes := tmp_path / "notes.jsonl").write_text('{"body": "a"}\n')
    tokenizer = write_tokenizer(tmp_path / "tokenizer", "specials_last")
    assert main(["evaluate", f"tokenizer={tokenizer}", f"corpus.path={notes}"]) == 2
    assert "Set `corpus.text_field`" in capsys.readouterr().err


@pytest.mark.parametrize("line", ["languages", "extend typo=1"])
def test_a_command_leaves_its_callers_log_as_it_was(line, caplog):
    caplog.set_level(logging.ERROR, "tokext")
    main(line.split())
    log = logging.getLogger("tokext")
    assert (log.level, log.handlers, log.propagate) == (logging.ERROR, [], True)


def test_languages_lists_the_profiles(capsys):
    assert main(["languages", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["odia"]["remove_script"] == "oriya"


@pytest.mark.parametrize("name", COMMANDS)
def test_help_names_every_key(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    text = capsys.readouterr().out
    assert COMMANDS[name].summary in text
    assert [key for key in COMMANDS[name].config.model_fields if key not in text] == []


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        ("from tokext.cli.main import main; main(['extend', 'typo=1'])", "torch transformers zenml mlflow numba"),
        ("from tokext import *", "zenml mlflow kubernetes"),
    ],
)
def test_imports_stay_one_way(program, unwanted):
    check = f"{program}; import sys; print([name for name in {unwanted.split()} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, cwd=ROOT).stdout == "[]\n"


def test_only_the_three_zenml_folders_of_a_checkout_are_inside_the_package():
    assert [name for name in ("steps", "tests", "benchmarks", "docs") if find_spec(f"tokext.{name}")] == ["steps"]
