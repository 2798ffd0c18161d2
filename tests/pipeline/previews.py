"""Reading the pages that show a run's artifacts in ZenML's dashboard."""

import html
import re
from pathlib import Path


def preview(artifact):
    (visualization,) = artifact.visualizations  # ZenML only logs a warning if making the page fails
    return Path(visualization.uri).read_text(encoding="utf-8")


def text_of(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


def tables(page):
    """The cells' markup, row by row, under each heading. The row that names the columns is left out."""
    return {
        text_of(title): [cells for row in body.split("</tr>") if (cells := re.findall("<td>(.*?)</td>", row, re.S))]
        for title, body in re.findall("<h3>(.*?)</h3><table>(.*?)</table>", page, re.S)
    }


def assert_readable_previews(run):
    """Every artifact has a page that opens with a sentence, and shows no broken character, gap or Python value."""
    for step_name, step in run.steps.items():
        for name, artifact in step.regular_outputs.items():
            page, where = preview(artifact), f"{step_name}.{name}"
            assert "\ufffd" not in page and "<script>" not in page, where
            if name not in ("run_report", "sweep_report"):
                assert text_of(re.search("<p>(.*?)</p>", page, re.S)[1]).endswith("."), where
                assert all(tables(page).values()) and "<td></td>" not in page, where
                ours = re.sub("<style>.*?</style>|<h3>First documents.*?</table>|<bdi>.*?</bdi>", "", page, flags=re.S)
                assert not re.search(r"\bNone\b|[\[{]'|\[\]|\{\}", text_of(ours)), where
