"""Each stage, killed or out of space while it writes over its own earlier output."""

import json
import signal
import subprocess
import sys

import pytest

from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer
from tokext.cli.main import main

# A cap on file size fails a write part of the way through, as a full disk does. With the signal's default action
# the kernel kills the process at that byte instead. Forking shares the seconds of imports.
UNDER_A_SIZE_CAP = """
import json, os, resource, signal, sys
import transformers.models.auto.modeling_auto, transformers.models.llama.modeling_llama
from tokext.cli.main import main
for arguments, size, killed in json.loads(sys.argv[1]):
    if (child := os.fork()) == 0:
        os.dup2(2, 1)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        os._exit(main(arguments))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and ".partial-" not in str(path)}


@pytest.mark.parametrize("killed", [True, False], ids=["killed", "disk_full"])
def test_earlier_output_survives_and_the_rerun_succeeds(tmp_path, killed):
    base, out = tmp_path / "base", tmp_path / "out"
    write_model(base, write_tokenizer(tmp_path / "tokenizer", "specials_first"))
    text = ["corpus.path=sample:hindi", "corpus.samples=3"]
    commands = {
        ("extend", f"model_id={base}", *text, "extension_size=50", f"output_dir={out}"): 5000,
        ("init_embeddings", f"base_model={base}", f"extended_tokenizer={out}/add", f"output_dir={out}/model"): 40_000,
        ("evaluate", f"tokenizer={out}/add", *text, f"output={out}/fertility.json"): 100,
        ("eval_init", f"models=[{out}/model]", *text, f"output_json={out}/bpb.json"): 100,
    }
    assert [main(command) for command in commands] == [0] * 4
    before = snapshot(out)

    cases = json.dumps([(command, size, killed) for command, size in commands.items()])
    capped = subprocess.run([sys.executable, "-B", "-c", UNDER_A_SIZE_CAP, cases], capture_output=True, text=True)
    assert capped.stdout.split() == [str(-signal.SIGXFSZ if killed else 2)] * 4, capped.stderr
    assert capped.stderr.count("disk_full: ") == (0 if killed else 4)
    assert len(list(out.glob(".*.partial-*"))) == (4 if killed else 0)
    assert snapshot(out) == before

    assert [main(command) for command in commands] == [0] * 4
    assert sorted(path.name for path in out.iterdir()) == ["add", "bpb.json", "fertility.json", "model"]
