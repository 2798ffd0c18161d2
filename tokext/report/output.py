"""The files of a sweep."""

import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from tokext.artifacts import SUMMARY
from tokext.config.sweep import SweepConfig
from tokext.errors import TokextError
from tokext.formats import FORMAT_VERSION, read_json, write_json
from tokext.report import RECOMMENDED, REPORT
from tokext.storage.paths import expand_home, output_path
from tokext.storage.staging import check_replaceable, staged_folder
from tokext.sweep.artifacts import ArmFolders, SweepReport

ARMS = "arms"
_KIND = "sweep"


def sweep_files(report: SweepReport, config_file: str | None = None, **more_keys: Any) -> dict[str, str]:
    """The text of `report.html`, `recommended.yaml` and `sweep.json`, by file name."""
    from tokext.report.pages import sweep_page  # a config error needn't wait for the templates

    keys = yaml.safe_dump(
        {"parameters": without_interpolation(report.recommended | more_keys)}, sort_keys=False, allow_unicode=True
    )
    return {
        REPORT: sweep_page(report, config_file),
        RECOMMENDED: f"# format_version: {FORMAT_VERSION}\n# tokext run -c {RECOMMENDED}\n{keys}",
        "sweep.json": json.dumps(report.model_dump(mode="json"), indent=2, ensure_ascii=False) + "\n",
    }


def without_interpolation(value: Any) -> Any:
    """A copy of `value` in which `${` is escaped, so that the config reader takes it literally."""
    if isinstance(value, dict):
        return {key: without_interpolation(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(without_interpolation, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def check_output(config: SweepConfig) -> Path:
    """The sweep's output folder, once it is found safe to replace."""
    folder = output_path(config.output_dir)
    check_replaceable(folder, _KIND)
    if expand_home(config.model_id).resolve().is_relative_to(folder):
        raise TokextError("output_overlaps_input", f"{folder} holds the base", "Choose another `output_dir`.")
    return folder


def write_output(config: SweepConfig, report: SweepReport, groups: Iterable[ArmFolders]) -> Path:
    """Write the sweep's files and each arm's tokenizer to `output_dir`, and return that folder."""
    folder = check_output(config)
    # The steps never see the `cluster` block. Its `steps` name those of the sweep, which a run would refuse.
    cluster = {key: value for key, value in config.cluster.as_configured().items() if key != "steps"}
    with staged_folder(folder, _KIND) as staging:
        files = sweep_files(report, str(folder / RECOMMENDED), **({"cluster": cluster} if cluster else {}))
        for name, text in files.items():
            (staging / name).write_text(text, encoding="utf-8")
        for source in (path for group in groups for path in group.path.iterdir() if path.is_dir()):
            summary = shutil.copytree(source, staging / ARMS / source.name) / SUMMARY
            write_json(summary, read_json(summary) | {"output": str(folder / ARMS / source.name)})
    return folder
