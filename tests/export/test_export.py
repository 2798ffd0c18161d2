"""What `export` does before it calls llama.cpp. tests/downstream/test_llama_cpp.py runs it with the real programs."""

import pytest
from sentencepiece import SentencePieceProcessor

import tokext
from tests.extend.helpers import backend, ids_of, sample
from tests.train.helpers import write_extended
from tokext.cli.main import main


def test_sentencepiece_gives_a_metaspace_checkpoints_ids_from_its_scores(tmp_path):
    checkpoint = write_extended(tmp_path, style="metaspace")
    texts = sample("hindi") + sample("english")
    assert SentencePieceProcessor(str(checkpoint / "tokenizer.model")).encode(texts) == ids_of(
        backend(checkpoint), texts
    )


@pytest.mark.parametrize(
    ("output", "error"),
    [("notes.txt", "output_exists"), (".", "output_not_writable"), ("new.gguf", "missing_llama_cpp")],
)
def test_a_refusal_leaves_the_folder_as_it_was(tmp_path, output, error):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(tokext.TokextError) as refusal:
        tokext.export(tokext.ExportConfig(model="unread", output=str(tmp_path / output), llama_cpp=str(tmp_path)))
    assert refusal.value.name == error
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"notes.txt": "mine"}


def test_install_needs_an_installer_and_an_empty_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["install", "llama.cpp", f"output_dir={tmp_path}"]) == 2
    assert "install_failed" in capsys.readouterr().err
    (tmp_path / "notes.txt").write_text("mine")
    assert main(["install", "llama.cpp", f"output_dir={tmp_path}"]) == 2
    assert "output_dir_not_empty" in capsys.readouterr().err
