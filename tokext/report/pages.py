"""Filling the templates. Jinja escapes every value, so a corpus's text stays text."""

from functools import cache

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from tokext.artifacts import RunReport
from tokext.formats import FORMAT_VERSION
from tokext.report import text, wording
from tokext.report.versions import TrainedReport
from tokext.sweep.artifacts import SweepReport


def run_page(report: RunReport) -> str:
    """The HTML of a run's `report.html`."""
    return _templates().get_template("run.html").render(report=report, details=report.details)


def trained_page(report: TrainedReport) -> str:
    """The HTML of the `report.html` that `tokext register` logs."""
    return _templates().get_template("trained.html").render(report=report)


def sweep_page(report: SweepReport) -> str:
    """The HTML of a sweep's `report.html`."""
    from tokext.report import charts  # matplotlib takes a second, which a single run needn't pay

    keys = yaml.safe_dump({"parameters": report.recommended}, sort_keys=False, allow_unicode=True)
    return _templates().get_template("sweep.html").render(report=report, charts=charts, recommended=keys)


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("tokext.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(text=text, wording=wording, format_version=FORMAT_VERSION)
    environment.filters["as"] = format
    return environment
