import re
import shlex
from pathlib import Path

import pytest

from tokext.cli.commands import COMMANDS
from tokext.cli.reference import manual_page, reference_page
from tokext.config.pipeline import PipelineConfig, read_pipeline_file
from tokext.config.reader import read_yaml
from tokext.config.schedule import ScheduleConfig

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
SOURCES = [
    path.read_text("utf-8")
    for name in ("tokext", "steps", "pipelines", "materializers")
    for path in (ROOT / name).rglob("*.py")
]
MOST_WORDS = 19_800


def page(name):
    return PAGES[ROOT / "docs" / name]


def fenced(language):
    blocks = [re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```", text) for text in PAGES.values()]
    return [block for found in blocks for block in found]


def commands():
    lines = [line for block in fenced("sh") for line in block.replace("\\\n", " ").splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.strip().startswith("tokext ")]


def test_the_manual_stays_short():
    assert sum(len(text.split()) for text in PAGES.values()) <= MOST_WORDS


def test_the_page_of_errors_lists_every_error_and_no_other():
    raised = {name for source in SOURCES for name in re.findall(r'TokextError\(\s*"(\w+)"', source)}
    heads = re.findall(r"(?m)^- ((?:`\w+`,?\s*)+):", page("errors.md"))
    listed = re.findall(r"\w+", " ".join(heads))
    assert "wrong_text_field" in raised
    assert raised - set(listed) == set()
    assert [name for name in listed if not re.search(rf'"{name}[":]', "".join(SOURCES))] == []
    assert len(listed) == len(set(listed))


def test_the_config_reference_is_current():
    assert page("config.md") == manual_page(), "run `make docs`"


def test_the_config_reference_gives_every_default_and_meaning():
    rows = re.findall(r"(?m)^\| `(?:\w+\.)*(\w+)` \| (.*?) \| (.*?)(?: ?A corpus block\.)? \|$", reference_page())
    assert len(rows) > 250
    lines = [f"{key}`{f' ({default})' if default else ''}: {meaning}" for key, default, meaning in rows]
    assert [line for line in lines if line not in manual_page()] == []


def test_links_resolve():
    def anchors(text):
        headings = re.findall(r"(?m)^#+ (.*)", text)
        return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}

    links = [
        ((path.parent / (file or path.name)).resolve(), anchor)
        for path, text in PAGES.items()
        for file, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", text)
    ]
    assert [(to, anchor) for to, anchor in links if not to.exists() or anchor not in anchors(PAGES.get(to, ""))] == []


def test_the_readme_leads_to_every_page():
    assert [path.name for path in ROOT.glob("docs/*.md") if f"(docs/{path.name}" not in PAGES[ROOT / "README.md"]] == []


def test_pages_that_the_source_names_exist():
    named = {name for source in SOURCES for name in re.findall(r"docs/\w+\.md", source)}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("snippet", fenced("yaml"), ids=lambda snippet: snippet.split(":")[0])
def test_a_config_in_the_manual_is_valid(snippet, tmp_path):
    (file := tmp_path / "snippet.yaml").write_text(snippet, "utf-8")
    if snippet.startswith("schedules:"):
        assert ScheduleConfig.parse({"action": "apply", **read_yaml(str(file))}).schedules
    else:
        assert PipelineConfig.parse(read_pipeline_file(str(file))[0]).targets


@pytest.mark.parametrize("arguments", commands(), ids=lambda arguments: arguments[0])
def test_a_command_in_the_manual_has_only_real_keys(arguments):
    name, *rest = arguments
    table = reference_page().partition(f"## tokext {name}\n")[2].split("\n## ")[0]
    known = {*re.findall(r"(?m)^\| `([\w.]+)`", table), *COMMANDS[name].config.model_fields}
    corpus_keys = "|".join(COMMANDS["extend"].config.model_fields["corpus"].annotation.model_fields)
    keys = [re.sub(rf"(?<=corpus)\.({corpus_keys})$", "", each.split("=")[0]) for each in rest if "=" in each]
    assert [key for key in keys if key not in known] == []
