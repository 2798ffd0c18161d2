"""Filling the templates. Jinja escapes every value, so a corpus's text stays text."""

from collections.abc import Mapping
from functools import cache

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from tokext.artifacts import Role, RunReport
from tokext.decision import evidence
from tokext.decision.findings import listed
from tokext.decision.remedies import remedy
from tokext.decision.verdict import run_setup, run_verdict
from tokext.formats import FORMAT_VERSION
from tokext.report import markup, tables, text, wording
from tokext.report.trained import trained_names, trained_verdict
from tokext.report.versions import TrainedReport
from tokext.sweep.artifacts import SweepReport
from tokext.sweep.verdict import sweep_setup, sweep_verdict


def run_page(report: RunReport) -> str:
    """The HTML of a run's `report.html`. The report must have its `details`."""
    details, setup = report.details, run_setup(report)
    assert details
    title = _title("run", details.model_id, report.texts, setup.names)
    return _render("run.html", title=title, report=report, details=details, verdict=run_verdict(report), setup=setup)


def trained_page(report: TrainedReport) -> str:
    """The HTML of the `report.html` that `tokext register` logs."""
    rows = tables.trained_rows(report.bpb, report.token_reduction, trained_names(report))
    title = f"tokext register · {report.model_uri}"
    return _render("trained.html", title=title, report=report, verdict=trained_verdict(report), rows=rows)


def sweep_page(report: SweepReport, config_file: str | None = None) -> str:
    """The HTML of a sweep's `report.html`. `config_file` is its `recommended.yaml`, where that has a local path."""
    from tokext.report import charts  # matplotlib takes a second, which a single run needn't pay

    setup = sweep_setup(report)
    return _render(
        "sweep.html",
        title=_title("sweep", report.model_id, report.texts, setup.names),
        report=report,
        verdict=sweep_verdict(report, config_file),
        setup=setup,
        charts=charts,
        recommended=yaml.safe_dump({"parameters": report.recommended}, sort_keys=False, allow_unicode=True),
    )


def _title(command: str, model_id: str, roles: Mapping[str, Role], names: Mapping[str, str]) -> str:
    languages = listed(names[key] for key, role in roles.items() if role == "target")
    return f"tokext {command} · {model_id} · {languages}"


def _render(template: str, **values: object) -> str:
    return _templates().get_template(template).render(values)


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("tokext.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(text=text, wording=wording, tables=tables, format_version=FORMAT_VERSION)
    environment.globals.update(remedy=remedy, evidence=evidence)
    environment.filters["as"] = format
    environment.filters.update(code=markup.code, plain=markup.plain, prose=markup.prose, answer=markup.answer)
    return environment
