"""Filling the templates. Jinja escapes every value, so a corpus's text stays text."""

from functools import cache

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from tokext.artifacts import CompareReport, RunReport, TrainedReport
from tokext.decision.compare import METRICS
from tokext.formats import FORMAT_VERSION
from tokext.formats.comparison import Comparison
from tokext.report import choice, markup, tables
from tokext.report.remedies import remedy
from tokext.report.verdict import run_setup, run_verdict, sweep_setup, sweep_verdict, trained_verdict
from tokext.report.wording import listed
from tokext.sweep.artifacts import SweepReport


def run_page(report: RunReport) -> str:
    """The HTML of a run's `report.html`."""
    assert report.details and report.comparison
    title = _title("run", report.details.model_id, report.comparison)
    return _render("run.html", title=title, report=report, verdict=run_verdict(report), setup=run_setup(report))


def trained_page(report: TrainedReport) -> str:
    """The HTML of a trained version's `report.html`."""
    title, curves = f"tokext register · {report.model_uri}", None
    if report.training:
        from tokext.report.charts import training_charts  # matplotlib takes a second

        title = f"tokext train · {report.model_uri}"
        curves = training_charts(report.training.curve, report.against_parent.names)
    return _render("trained.html", title=title, report=report, verdict=trained_verdict(report), curves=curves)


def comparison_page(report: CompareReport) -> str:
    """The HTML of the `report.html` that `tokext compare` writes."""
    return _render("comparison.html", title="tokext compare", report=report, verdict=choice.comparison_verdict(report))


def sweep_page(report: SweepReport, config_file: str | None = None) -> str:
    """The HTML of a sweep's `report.html`. `config_file` is its `recommended.yaml`, where that has a local path."""
    from tokext.report import charts  # matplotlib takes a second, which a single run needn't pay

    assert report.comparison
    return _render(
        "sweep.html",
        title=_title("sweep", report.model_id, report.comparison),
        report=report,
        verdict=sweep_verdict(report, config_file),
        setup=sweep_setup(report),
        charts=charts,
        recommended=yaml.safe_dump({"parameters": report.recommended}, sort_keys=False, allow_unicode=True),
    )


def _title(command: str, model_id: str, comparison: Comparison) -> str:
    return f"tokext {command} · {model_id} · {listed(text.name for text in comparison.targets.values())}"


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
    environment.globals.update(
        text=markup, choice=choice, tables=tables, remedy=remedy, METRICS=METRICS, format_version=FORMAT_VERSION
    )
    environment.filters["as"] = format
    environment.filters.update(code=markup.code, plain=markup.plain, prose=markup.prose, answer=markup.answer)
    return environment
