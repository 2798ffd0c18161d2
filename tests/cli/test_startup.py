import json
import subprocess
import sys

import pytest

from tests.tiny_tokenizers import write_tokenizer


@pytest.mark.parametrize(
    ("arguments", "loads_torch"),
    [
        ("extend model_id={base} language=hindi extension_size=50 output_dir={out}", False),
        ("evaluate tokenizer={base}", False),
        ("evaluate tokenizer={base} trust_remote_code=true", True),
    ],
)
def test_the_text_commands_load_torch_only_for_a_models_own_code(tmp_path, arguments, loads_torch):
    (tmp_path / "base").mkdir()
    keys = arguments.format(base=write_tokenizer(tmp_path / "base", "specials_first"), out=tmp_path).split()
    command = [sys.executable, "-X", "importtime", "-m", "tokext", *keys, "corpus.path=sample:hindi"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (" torch.nn\n" in done.stderr) == loads_torch
    assert "PyTorch" not in done.stderr


@pytest.mark.parametrize("streaming", [True, False])
def test_a_text_command_in_its_own_process_reads_a_hugging_face_dataset(tmp_path, streaming):
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "train.jsonl").write_text('{"text": "one two three"}\n{"text": "four five"}\n')
    keys = [f"tokenizer={write_tokenizer(tmp_path, 'specials_first')}", f"corpus.hf_dataset={tmp_path / 'set'}"]
    command = [sys.executable, "-m", "tokext", "evaluate", "--json", *keys, f"corpus.streaming={streaming}"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["totals"]["words"] == 5
