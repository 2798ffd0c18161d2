"""Writes `v1/` with the code of release 01b7f4d. The fixtures are frozen: this file records how they were made.

    PYTHONPATH=CHECKOUT_OF_01b7f4d python tests/golden/write_v1.py

It works in `/srv/tokext`, which must not exist, so that the paths in the fixtures are nobody's own.
"""

import io
import json
import os
import re
import shutil
from contextlib import redirect_stdout
from pathlib import Path

import yaml

WORK = Path("/srv/tokext")
GOLDEN = Path(__file__).resolve().parent / "v1"
NAME = "base-hindi"

_CORPUS = {"path": "hindi.txt"}
_INPUTS = {"model_id": "base", "language": "hindi", "corpus": _CORPUS, "retention_corpus": {"path": "english.txt"}}
_PROBE = {"max_docs": 2, "probe_steps": 2, "probe_passage_bytes": 64}
# The base is random, so its new rows take their full share of the probability.
_GATES = {"max_retention_bpb_ratio": "off", "max_target_bpb_ratio": "off"}

CONFIGS = {
    "extend": {**_INPUTS, "method": "add", "extension_size": 40, "output_dir": "tokenizers"},
    "init_embeddings": {
        "base_model": "base",
        "extended_tokenizer": "tokenizers/replace",
        "method": "subword",
        "subword": {"input_averaging": "uniform"},
        "output_dir": "checkpoint",
    },
    "evaluate": {"tokenizer": "tokenizers/add", "label": "add", "corpus": _CORPUS, "output": "reports/evaluate.json"},
    "eval_init": {
        "base_model": "base",
        "models": ["checkpoint"],
        "data_file": "hindi.txt",
        "max_docs": 2,
        "device": "cpu",
        "output_json": "reports/eval_init.json",
    },
    "verify": {"path": "checkpoint", "base": "base", "output": "reports/verify.json"},
    "run": {
        "enable_cache": True,
        "parameters": {
            **_INPUTS,
            "extend": {"extension_size": 40},
            "holdout": {"fraction": 0.2, "max_docs": 5},
            "eval_init": {"max_docs": 2},
            "gates": _GATES,
            "cluster": {"retries": 1, "gpu": {"gpus": 1, "memory": "8Gi"}},
        },
    },
    # Has the steps that the plain run lacks, and loses to it.
    "run_with_every_step": {
        **_INPUTS,
        "eval_corpus": {"path": "hindi_eval.txt"},
        "count_shards": 2,
        "extend": {"method": "replace", "extension_size": 20, "multiword_fraction": 0.1},
        "eval_init": _PROBE,
        "gates": _GATES,
    },
    "sweep": {
        **_INPUTS,
        "methods": ["add", "replace"],
        "extension_sizes": [40],
        "multiword_fractions": [0, 0.1],
        "corpus_sizes": [30],
        "other_corpora": {"other": {"path": "hindi_eval.txt"}},
        "engines": ["subword", "baseline"],
        "holdout": {"fraction": 0.2},
        "eval_init": _PROBE,
        "gates": _GATES,
        "output_dir": "sweep",
    },
    "handoff": {"model": f"models:/{NAME}@ready", "output_dir": "handoff"},
    "clean": {"name": NAME, "delete": False, "release": [f"models:/{NAME}/1"]},
    "stack": {
        "name": "tokext",
        "orchestrator": "kubeflow",
        "context": "my-cluster",
        "namespace": "tokext",
        "image": "registry.invalid/tokext:0.1.0",
        "artifact_store": "s3://my-bucket/zenml",
        "mlflow_uri": "http://mlflow.invalid:5000",
        "credentials_secret": "tokext-credentials",
        "cache_claim": "tokext-cache",
    },
    "schedule": {"action": "apply", "schedules": [{"language": "hindi", "cron": "0 3 * * 0", "config": "run.yaml"}]},
}


def write_json(name, data):
    (path := WORK / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def command(name, *overrides, config=None):
    from tokext.cli.main import main

    with redirect_stdout(io.StringIO()) as printed:
        assert main([name, "-c", f"configs/{config or name}.yaml", "--json", *overrides]) == 0, name
    return json.loads(printed.getvalue())


def write_inputs():
    import tokext
    from tests.tiny_models import write_model
    from tests.tiny_tokenizers import write_tokenizer

    samples = Path(tokext.__file__).parent / "samples"
    hindi, english = ((samples / f"{name}.txt").read_text("utf-8").splitlines(True) for name in ("hindi", "english"))
    for name, lines in {"hindi": hindi[:40], "hindi_eval": hindi[40:44], "english": english[:4]}.items():
        Path(f"{name}.txt").write_text("".join(lines), encoding="utf-8")
    sizes = {"hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 4}
    write_model("base", write_tokenizer("state/tokenizer", "specials_last"), **sizes)
    Path("configs").mkdir()
    for name, keys in CONFIGS.items():
        Path(f"configs/{name}.yaml").write_text(yaml.safe_dump(keys, sort_keys=False))


def import_path(source):
    return source and source.import_path


def describe_steps(run):
    """What a stored schedule replays."""
    return {
        name: {
            "source": step.spec.source.import_path,
            "after": sorted(step.spec.upstream_steps),
            "inputs": {key: describe_input(value) for key, value in step.spec.inputs.items()},
            "parameters": step.config.parameters,
            "outputs": {
                key: [source.import_path for source in output.materializer_source]
                for key, output in step.config.outputs.items()
            },
            "success_hook": import_path(step.config.success_hook_source),
            "failure_hook": import_path(step.config.failure_hook_source),
            "cache_function": import_path(step.config.cache_policy.cache_func),
        }
        for name, step in run.snapshot.step_configurations.items()
    }


def describe_input(spec):
    if isinstance(spec, list):
        return [describe_input(each) for each in spec]
    return {"step": spec.step_name, "output": spec.output_name}


def write_payloads(runs):
    """One for each type, from the last run that has it: that with every step fills the most fields."""
    artifacts = {
        artifact.data_type.attribute: artifact
        for run in runs
        for _, step in sorted(run.steps.items())
        for artifact in step.regular_outputs.values()
    }
    for name, artifact in artifacts.items():
        shutil.copytree(artifact.uri, f"artifacts/{name}", ignore=shutil.ignore_patterns("visualization.html"))
    index = {
        name: {
            "materializer": artifact.materializer.import_path,
            "data_type": artifact.data_type.import_path,
            "content_hash": artifact.content_hash,
        }
        for name, artifact in sorted(artifacts.items())
    }
    write_json("artifacts/index.json", index)


def write_registry():
    from tokext.registry.store import connect
    from tokext.registry.versions import local_path

    versions = []
    with connect() as client:
        for number in ("1", "2"):
            version = client.get_model_version(NAME, number)
            run = client.get_run(version.run_id)
            shutil.copytree(local_path(version.source), f"registry/{number}")
            record = {"params": run.data.params, "metrics": run.data.metrics, "tags": run.data.tags}
            versions.append({"version": number, "aliases": list(version.aliases), "tags": version.tags, "run": record})
    write_json("registry/versions.json", {"name": NAME, "experiment": "tokext", "versions": versions})


def describe_flavor():
    from zenml.client import Client

    from tokext.config.stack import StackConfig
    from tokext.pipelines.kubeflow import TokextKubeflowFlavor
    from tokext.pipelines.stack import _kubeflow

    name, configuration = _kubeflow(StackConfig.parse(CONFIGS["stack"]))
    (stored,) = Client().list_flavors(name=name).items
    flavor = TokextKubeflowFlavor()
    classes = {"config_class": flavor.config_class, "implementation_class": flavor.implementation_class}
    paths = {key: f"{kind.__module__}.{kind.__name__}" for key, kind in classes.items()}
    return {"name": name, "source": stored.source, **paths, "configuration": configuration}


def describe_surface():
    import surface

    import tokext
    from tokext.cli.commands import COMMANDS

    rows = surface.key_rows()
    errors = set(re.findall(r'TokextError\(\s*"(\w+)"', surface.source_text()))
    return {
        "api": {name: surface.parameters(getattr(tokext, name)) for name in tokext.__all__},
        "defaults": {name: {key: row[0] for key, row in rows.get(name, {}).items()} for name in COMMANDS},
        "choices": {
            name: {
                key: re.findall(r"`(\w+)`", meaning.rpartition("One of ")[2])
                for key, (_, meaning) in rows[name].items()
                if "One of " in meaning
            }
            for name in ("extend", "init_embeddings", "eval_init")
        },
        "languages": {name: list(profile) for name, profile in COMMANDS["languages"].run(None).data.items()},
        # These two are chosen by an expression, which the pattern above passes over.
        "errors": sorted(errors | {"unknown_method", "unreadable_corpus"}),
    }


def main():
    WORK.mkdir()
    os.chdir(WORK)
    os.environ.update(ZENML_CONFIG_PATH=f"{WORK}/state/zenml", TOKEXT_HOME=f"{WORK}/state/tokext")
    os.environ.update(ZENML_ANALYTICS_OPT_IN="false", MLFLOW_DISABLE_TELEMETRY="true", HF_HUB_OFFLINE="1")
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    from zenml.client import Client

    write_inputs()
    for method in ("replace", "expand", "add"):
        printed = command("extend", f"method={method}")
    write_json("printed/extend.json", printed)
    for name in ("init_embeddings", "evaluate", "eval_init", "verify"):
        write_json(f"printed/{name}.json", command(name))

    runs = {}
    for config, pipeline in {
        "run": "extend_and_eval",
        "sweep": "sweep",
        "run_with_every_step": "extend_and_eval",
    }.items():
        printed = command(config.split("_")[0], config=config)
        if pipeline != "sweep":  # it prints `sweep.json`
            write_json(f"reports/{config}.json", printed)
        runs[config] = run = Client().get_pipeline(pipeline).last_run
        recorded = {
            "name": pipeline,
            "source": import_path(run.snapshot.pipeline_spec.source),
            "parameters": run.config.parameters,
            "steps": describe_steps(run),
        }
        write_json(f"pipelines/{config}.json", recorded)
    write_json("held_out.json", runs["run"].steps["count_words"].regular_outputs["eval_text"].load().texts)
    write_payloads(runs.values())
    command("handoff")
    write_json("printed/clean.json", command("clean"))
    write_registry()
    write_json("flavor.json", describe_flavor())
    write_json("surface.json", describe_surface())

    shutil.rmtree(GOLDEN, ignore_errors=True)
    shutil.copytree(WORK, GOLDEN, ignore=shutil.ignore_patterns("state"))
    shutil.rmtree(WORK)


if __name__ == "__main__":
    main()
