"""Writes `v1_d5b8058/`: what that release stores and 01b7f4d didn't. The fixtures are frozen.

    PYTHONPATH=CHECKOUT_OF_d5b8058 python tests/golden/write_v1_d5b8058.py

It works in `/srv/tokext`, which must not exist, so that the paths in the fixtures are nobody's own.
"""

import os
import shutil
import sys
from pathlib import Path

import yaml
from write_v1 import WORK, command, describe_steps, import_path, write_json

GOLDEN = Path(__file__).resolve().parent / "v1_d5b8058"
NAME = "two"
NEW_ARTIFACTS = ("NamedBpb", "NamedFertility", "NamedTexts", "RunReport", "TokenFiles")

_SHARED = {
    "retention_corpus": {"path": "english.txt"},
    "holdout": {"fraction": 0.2, "max_docs": 3},
    "eval_init": {"max_docs": 2},
    "registry": {"name": NAME},
}
# The base is random, so its new rows take their full share of the probability.
_GATES = {"max_retention_bpb_ratio": "off", "max_target_bpb_ratio": "off"}

CONFIGS = {
    "run": {
        **_SHARED,
        "model_id": "base",
        "languages": {name: {"corpus": {"path": f"{name}.txt"}} for name in ("bengali", "hindi")},
        "retention_corpora": {"french": {"path": "french.txt"}},
        "extend": {"extension_size": 40},
        "gates": _GATES,
        "tokenize": {"output_dir": "tokens", "add_bos": False, "whole_corpus": True},
    },
    "handoff": {"model": f"models:/{NAME}@ready", "output_dir": "handoff"},
    "register": {"path": "trained", "parent": f"models:/{NAME}/1", "retention_corpus": {"path": "english.txt"}},
    # Extends the trained version, and fails a gate.
    "run_that_fails": {
        **_SHARED,
        "model_id": f"models:/{NAME}@trained",
        "language": "hindi",
        "corpus": {"path": "hindi.txt"},
        "extend": {"extension_size": 10},
        "gates": _GATES | {"min_token_reduction": 0.9, "on_failure": "register"},
    },
    "tokenize": {"tokenizer": "handoff/checkpoint", "corpus": {"path": "english.txt"}, "output_dir": "english_tokens"},
    "versions": {"name": NAME},
    "schedule": {"action": "apply", "schedules": [{"name": "weekly", "cron": "0 3 * * 0", "config": "run.yaml"}]},
}


def write_inputs():
    import tokext
    from tests.other_scripts import sample_in
    from tests.tiny_models import write_model
    from tests.tiny_tokenizers import write_tokenizer

    english = (Path(tokext.__file__).parent / "samples" / "english.txt").read_text("utf-8")
    texts = {name: sample_in(name).splitlines(True)[:20] for name in ("bengali", "hindi")}
    texts |= {"english": english.splitlines(True)[:4], "french": ["La rivière coule vers le sud.\n"]}
    for name, lines in texts.items():
        Path(f"{name}.txt").write_text("".join(lines), encoding="utf-8")
    sizes = {"hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 4}
    write_model("base", write_tokenizer("state/tokenizer", "specials_last"), **sizes)
    Path("configs").mkdir()
    for name, keys in CONFIGS.items():
        Path(f"configs/{name}.yaml").write_text(yaml.safe_dump(keys, sort_keys=False))


def train(token_files):
    """Trains the hand-off on its token files and on English, until it beats the random base on both."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    import tokext

    model = AutoModelForCausalLM.from_pretrained("handoff/checkpoint", dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained("handoff/checkpoint")
    datasets = [tokext.TokenDataset(folder, tokenizer, 32) for folder in [*token_files, "english_tokens"]]
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for step in range(40):
        ids = torch.stack([torch.tensor(each[step % len(each)]["input_ids"]) for each in datasets])
        optimizer.zero_grad()
        model(ids, labels=ids).loss.backward()
        optimizer.step()
    model.save_pretrained("trained")
    tokenizer.save_pretrained("trained")


def write_payloads(run):
    artifacts = {
        artifact.data_type.attribute: artifact
        for _, step in sorted(run.steps.items())
        for artifact in step.regular_outputs.values()
    }
    index = {}
    for name in NEW_ARTIFACTS:
        artifact = artifacts[name]
        shutil.copytree(artifact.uri, f"artifacts/{name}", ignore=shutil.ignore_patterns("visualization.html"))
        index[name] = {"materializer": artifact.materializer.import_path, "data_type": artifact.data_type.import_path}
    write_json("artifacts/index.json", index)


def write_registry():
    """Each version with its run's checkpoint, MLflow model, evaluation texts and gates."""
    from tokext.registry.store import connect
    from tokext.registry.versions import local_path

    versions = []
    with connect() as client:
        for number in ("1", "2", "3"):
            version = client.get_model_version(NAME, number)
            run = client.get_run(version.run_id)
            left_out = shutil.ignore_patterns("report.html", "*fertility.json", "*bpb.json", "summary.json")
            shutil.copytree(local_path(run.info.artifact_uri), f"registry/{number}", ignore=left_out)
            tags = {key: value for key, value in run.data.tags.items() if key != "tokext.process"}  # names the host
            record = {"params": run.data.params, "metrics": run.data.metrics, "tags": tags}
            versions.append({"version": number, "aliases": list(version.aliases), "tags": version.tags, "run": record})
        model_tags = client.get_registered_model(NAME).tags
    write_json(
        "registry/versions.json", {"name": NAME, "experiment": "tokext", "tags": model_tags, "versions": versions}
    )


def main():
    WORK.mkdir()
    os.chdir(WORK)
    os.environ.update(ZENML_CONFIG_PATH=f"{WORK}/state/zenml", TOKEXT_HOME=f"{WORK}/state/tokext")
    os.environ.update(ZENML_ANALYTICS_OPT_IN="false", MLFLOW_DISABLE_TELEMETRY="true", HF_HUB_OFFLINE="1")
    os.environ.update(TOKEXT_WORKERS="1")
    for name in ("MLFLOW_TRACKING_URI", "HF_HOME"):
        os.environ.pop(name, None)
    from zenml.client import Client

    write_inputs()
    write_json("printed/run.json", command("run"))
    run = Client().get_pipeline("extend_and_eval").last_run
    source = import_path(run.snapshot.pipeline_spec.source)
    write_json(
        "pipelines/run.json", {"source": source, "parameters": run.config.parameters, "steps": describe_steps(run)}
    )
    write_payloads(run)
    handoff = command("handoff")
    command("tokenize")
    train([files["path"] for files in handoff["token_files"].values()])
    write_json("printed/register.json", command("register"))
    write_json("printed/run_that_fails.json", command("run", config="run_that_fails"))
    write_json("printed/versions.json", command("versions"))
    (schedule,) = command("schedule")
    Path("crontab").write_text(schedule["crontab"].replace(sys.executable, "/srv/venv/bin/python") + "\n")
    write_registry()

    shutil.rmtree(GOLDEN, ignore_errors=True)
    shutil.copytree(WORK, GOLDEN, ignore=shutil.ignore_patterns("state"))
    shutil.rmtree(WORK)


if __name__ == "__main__":
    main()
