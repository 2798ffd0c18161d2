import json
from contextlib import contextmanager

from safetensors.torch import load_file, save_file

from tokext import VerifyConfig
from tokext.artifacts import Documents
from tokext.stages.verify import audit

RETENTION = Documents(["The river runs south.\nIn 1921 the first bridge was built."], {})
INPUT, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def checks(folder, base, **keys):
    report = audit(VerifyConfig.parse({"path": folder, "base": base, **keys}), RETENTION)
    assert report.passed == all(check.status != "fail" for check in report.checks)
    return {check.name: check for check in report.checks}


def expect(failures, folder, base, **keys):
    """Asserts that exactly the checks named in `failures`, a space-separated list, fail."""
    found = checks(folder, base, **keys)
    failed = {name: check.detail for name, check in found.items() if check.status == "fail"}
    assert set(failed) == set(failures.split()), failed
    return found


@contextmanager
def editing(path):
    content = json.loads(path.read_text())
    yield content
    path.write_text(json.dumps(content))


@contextmanager
def editing_weights(folder):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    yield tensors
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def append_token(spec, token, merge=None):
    """For a tokenizer whose `model.vocab` holds all of its ids."""
    spec["model"]["vocab"][token] = len(spec["model"]["vocab"])
    spec["model"]["merges"] += [merge] if merge else []


def as_another_tool(folder):
    for name in ("tokext.json", "summary.json", "init_summary.json", "id_remap.json", "removed_tokens.txt"):
        (folder / name).unlink(missing_ok=True)
    return folder
