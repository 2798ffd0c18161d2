"""Reading the fixtures, and comparing them with what the present release gives."""

import gzip
import json
import shutil
from pathlib import Path

from pydantic_core import to_jsonable_python

V1 = Path(__file__).parent / "v1"
D5B8058 = Path(__file__).parent / "v1_d5b8058"
WRITTEN_IN = "/srv/tokext"


def stored(name, release=V1):
    payload = (release / name).read_bytes()
    return json.loads(gzip.decompress(payload) if name.endswith(".gz") else payload)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def lost_values(old, new):
    """The paths at which `new` lacks or changes a value of the JSON `old`. It may have further fields."""
    return list(_lost_values(old, to_jsonable_python(new), ""))


def _lost_values(old, new, path):
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from _lost_values(value, new[key], f"{path}/{key}") if key in new else [f"{path}/{key}"]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _lost_values(*pair, f"{path}/{index}")
    elif old != new:
        yield path


def lost_fields(old, new):
    """The fields of the JSON `old`, at any depth, that `new` lacks. Values may differ."""
    return sorted(set(_fields(old, "")) - set(_fields(to_jsonable_python(new), "")))


def _fields(data, path):
    if isinstance(data, dict):
        for key, value in data.items():
            yield f"{path}/{key}"
            yield from _fields(value, f"{path}/{key}")
    elif isinstance(data, list):
        for item in data:
            yield from _fields(item, path)


def restore_versions(client, workspace, count, release=V1):
    """Register the first `count` stored versions again, with their runs, files, tags and aliases."""
    from mlflow.entities import Metric, Param

    registry = stored("registry/versions.json", release)
    name = client.create_registered_model(registry["name"], registry.get("tags")).name
    experiment = client.get_experiment_by_name(registry["experiment"]).experiment_id
    for version in registry["versions"][:count]:
        record = version["run"]
        run = client.create_run(experiment, tags=record["tags"]).info
        metrics = [Metric(key, value, 0, 0) for key, value in record["metrics"].items()]
        client.log_batch(run.run_id, metrics, [Param(*item) for item in record["params"].items()])
        # The first release's fixtures hold only the checkpoint, and later ones the run's other artifacts too.
        place = "checkpoint" if release == V1 else None
        client.log_artifacts(run.run_id, str(release / "registry" / version["version"]), place)
        client.set_terminated(run.run_id)
        tags = {key: value.replace(WRITTEN_IN, str(workspace)) for key, value in version["tags"].items()}
        client.create_model_version(name, f"{run.artifact_uri}/checkpoint", run.run_id, tags)
        for alias in version["aliases"]:
            client.set_registered_model_alias(name, alias, version["version"])
    return name


def copy_workspace(folder, release=V1):
    """The user's folder as the release left it. Hand-offs and token files name their own place, which moves too."""
    shutil.copytree(release, folder)
    for manifest in [folder / "handoff" / "handoff.json", *folder.glob("*tokens/**/tokens.json")]:
        manifest.write_text(manifest.read_text("utf-8").replace(WRITTEN_IN, str(folder)), encoding="utf-8")
    return folder
