import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]


def test_every_error_name_is_documented():
    sources = [
        path for name in ("tokext", "steps", "pipelines", "materializers") for path in (ROOT / name).rglob("*.py")
    ]
    names = {name for path in sources for name in re.findall(r'TokextError\(\s*"(\w+)"', path.read_text("utf-8"))}
    documented = set(re.findall(r"`(\w+)`", "".join(page.read_text("utf-8") for page in PAGES)))
    assert "wrong_text_field" in names
    assert names - documented == set()


def test_links_between_pages_resolve():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([\w./]+)[#)]", page.read_text("utf-8"))]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_links_to_sections_resolve():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = [(page, *link) for page in PAGES for link in re.findall(r"\]\(([\w./]*)#([\w-]+)", page.read_text("utf-8"))]
    assert links
    assert [(page.name, to) for page, file, to in links if to not in anchors(page.parent / (file or page.name))] == []
