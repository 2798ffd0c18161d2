import json
from contextlib import contextmanager
from pathlib import Path

from safetensors.torch import load_file, save_file

from tokext import VerifyConfig
from tokext.artifacts import Documents
from tokext.stages.verify import audit, require_weight_checks

RETENTION = Documents(["The river runs south.\nIn 1921 the first bridge was built."], {})
INPUT, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def report_on(folder, base, **keys):
    report = audit(VerifyConfig.parse({"path": folder, "base": base, **keys}), RETENTION)
    assert report.passed == all(check.status != "fail" for check in report.checks)
    return report


def checks(folder, base, **keys):
    return {check.name: check for check in report_on(folder, base, **keys).checks}


def expect(failures, folder, base, **keys):
    """Asserts that exactly the checks named in `failures`, a space-separated list, fail.

    With none named, the weight checks must have run too, wherever both folders hold a model.
    """
    report = report_on(folder, base, **keys)
    if not failures and all(_holds_model(Path(side)) for side in (folder, base)):
        require_weight_checks(report)
    found = {check.name: check for check in report.checks}
    failed = {name: check.detail for name, check in found.items() if check.status == "fail"}
    assert set(failed) == set(failures.split()), failed
    return found


def _holds_model(folder):
    """Judged by size and not by name, so that weights which `verify` fails to recognize still count."""
    return any(path.suffix not in (".json", ".txt") and path.stat().st_size > 20_000 for path in folder.glob("*"))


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
