"""The pages in Chromium: their first screens, their narrow layout, and text that holds markup."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.compare.conftest import pair  # noqa: F401
from tests.decision.reports import report
from tests.report.test_trained import trained
from tests.sweep.helpers import build_all
from tests.tiny_tokenizers import write_tokenizer
from tokext.artifacts import Token
from tokext.config.sweep import SweepConfig
from tokext.report.markup import directional_runs
from tokext.report.pages import comparison_page, run_page, sweep_page, trained_page
from tokext.report.verdict import run_verdict
from tokext.sweep.conclusion import conclude
from tokext.sweep.recommend import choose_arm

# Model-written.
SENTENCES = {
    "hindi": "विद्यार्थियों ने पुस्तकालय की किताबें क्रम से रखीं",
    "vietnamese": "Những người thợ đã sửa xong chiếc cầu cũ ở đầu làng",
    "thai": "เด็กๆกำลังเล่นน้ำอยู่ที่ริมแม่น้ำใกล้หมู่บ้าน",
    "urdu": "بچے شام کو دریا کے کنارے کھیلتے ہیں",
}
MARKUP = """</span>"'><script>document.title='run'</script><img src=x onerror=alert(1)> &amp;"""
PHONE, DESK = {"width": 360, "height": 740}, {"width": 1280, "height": 800}
RUNS = {
    "demo": report(demo=True, kept="sample:english"),
    "good": report(),
    "failed": report(figures={"target_bpb_ratio": 9.0}),
    "three": report(("hindi", "thai", "ukrainian"), kept="sample:english"),
}
# Words that leave the screen or their cell, and words that lie on two lines. A digest may break anywhere, and
# so may a text with 40 characters in a row, which no line could hold.
LAYOUT_FAULTS = """() => {
    document.querySelectorAll('details').forEach(details => details.open = true);
    const faults = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    for (let node; node = texts.nextNode();) {
        const edge = Math.min(innerWidth, node.parentElement.closest('td, body').getBoundingClientRect().right);
        for (const word of node.data.matchAll(/[A-Za-z]+|[0-9][0-9.,]*%?/g)) {
            const range = new Range();
            range.setStart(node, word.index);
            range.setEnd(node, word.index + word[0].length);
            const boxes = [...range.getClientRects()].filter(box => box.width);
            if (boxes.some(box => box.left < 0 || box.right > edge + 0.5)) faults.push('cut off: ' + word[0]);
            const isBroken = boxes.some(box => box.top > boxes[0].bottom - 2);
            if (isBroken && !/[0-9a-f]{16}|\\S{40}/.test(node.data)) faults.push('broken: ' + word[0]);
        }
    }
    return document.documentElement.scrollWidth > innerWidth ? [...faults, 'scrolls sideways'] : faults;
}"""


@pytest.fixture(scope="module")
def tab():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"]).new_page()


@pytest.fixture
def show(tab, tmp_path):
    def show(html, size=PHONE):
        (path := tmp_path / "report.html").write_text(html)
        tab.set_viewport_size(size)
        tab.goto(path.as_uri())
        # The page's policy blocks all loading, so whatever it tried to load would be a complaint on the console.
        assert tab.locator("script, img, link, iframe").count() == 0 and not complaints
        return tab

    complaints = []
    tab.on("console", listen := lambda message: complaints.append(message.text))
    yield show
    tab.remove_listener("console", listen)


@pytest.mark.parametrize("size", [PHONE, DESK], ids=["360", "1280"])
@pytest.mark.parametrize("case", RUNS)
def test_the_first_screen_has_the_verdict_and_its_command(show, case, size):
    page, verdict = show(run_page(RUNS[case]), size), run_verdict(RUNS[case])
    assert page.locator("h1").inner_text() == verdict.headline
    assert page.locator("#verdict dt").all_text_contents() == list(verdict.parts)
    command = page.locator(".command")
    assert command.inner_text() == verdict.command
    box = command.bounding_box()
    assert box["y"] + min(box["height"], 80) <= size["height"]  # a long command begins with the keys to change
    assert ("handoff" in page.inner_text("body")) == (case in ("good", "three"))
    assert page.evaluate(LAYOUT_FAULTS) == []


@pytest.mark.parametrize("size", [PHONE, DESK], ids=["360", "1280"])
def test_a_comparisons_first_screen_has_the_choice_and_its_answers_stay_text(show, size, pair):  # noqa: F811
    compared = pair.compare(pair.base, pair.extended)
    text = compared.comparison.texts["target"]
    text.examples[0] = text.examples[0].model_copy(update={"after": MARKUP})
    page = show(comparison_page(compared), size)
    assert page.locator("h1").inner_text().startswith("Use ") and MARKUP in page.inner_text(".answers")
    box = page.locator("#verdict dd").nth(2).bounding_box()  # the models, the gain and the cost
    assert box["y"] + box["height"] <= size["height"] and page.evaluate(LAYOUT_FAULTS) == []


def test_boxes_in_right_to_left_text_stand_where_their_characters_do():
    pieces = ["سال", " ", "20", "24", " میں", " B", "BC", " 7", " نے"]
    tokens = [Token(hex=piece.encode().hex(), new=False) for piece in pieces]
    runs = [(way, [bytes.fromhex(each.hex).decode() for each in run]) for way, run in directional_runs(tokens, "rtl")]
    assert runs == [
        ("rtl", ["سال", " "]),
        ("ltr", ["20", "24"]),
        ("rtl", [" میں"]),
        ("ltr", [" B", "BC", " 7"]),
        ("rtl", [" نے"]),
    ]


def test_gate_names_stay_on_one_line(show):
    names = show(run_page(RUNS["three"])).locator("#checks > ul small > code:first-child")
    assert names.all_inner_texts() == [check.name for check in RUNS["three"].gates.checks]
    assert len({round(name.locator("span").bounding_box()["height"]) for name in names.all()}) == 1


def test_the_layout_check_finds_faults(show):
    page = show(run_page(RUNS["good"]))
    page.add_style_tag(content="h1 { width: 2em } table { width: 500px }")
    assert {"broken: pretraining", "cut off: Change", "scrolls sideways"} <= set(page.evaluate(LAYOUT_FAULTS))


def test_a_trained_model_fits_a_phone_and_its_warnings_stay_text(show):
    warning = f"Review ('`', '``', 'a`') and {MARKUP}"
    page = show(trained_page(trained(notes=[warning]).model_copy(update={"lineage": {"base": MARKUP}})))
    assert (page.inner_text(".note"), page.inner_text("#lineage dd")) == (warning, MARKUP)
    assert page.evaluate(LAYOUT_FAULTS) == []


def test_a_users_paths_stay_text_and_are_copied_exactly(show):
    path = f"my  `data`/{MARKUP}"
    run = report(figures={"tokens_spliced": 312}, kept=path, model_id=path)
    page = show(run_page(run))
    assert page.inner_text(".command") == run_verdict(run).command
    assert path in page.text_content(".subject") and path in page.text_content("#sources")


@pytest.mark.parametrize("language", SENTENCES)
def test_a_sweep_shows_each_token_in_a_box(show, language, tmp_path):
    texts = [SENTENCES[language], MARKUP]
    (tmp_path / "corpus.txt").write_text("\n".join(texts * 5))
    base_folder = write_tokenizer(tmp_path / "<script>", "specials_first")
    keys = {"model_id": base_folder, "language": language, "corpus": {"path": tmp_path / "corpus.txt"}}
    keys["eval_init"] = {"max_docs": len(texts)}  # Without a cap, gates on so little text are undecided.
    config = SweepConfig.parse(keys | {"methods": ["add", "replace"], "extension_sizes": [10, 500]})
    evaluated, base, built = build_all(config, texts, tmp_path / "arms")
    choice = choose_arm(config, evaluated, base, built)
    sweep = conclude(config, evaluated, base, built.named(choice.arm), choice, [], {"zenml.run_name": MARKUP})
    page = show(sweep_page(sweep))

    assert page.evaluate(LAYOUT_FAULTS) == []
    assert f"new tokens with {sweep.chosen.arm.method}" in page.inner_text("h1")
    assert {"add", "replace"} <= set(page.locator("svg text").all_text_contents())
    assert "script" in "".join(page.locator(".token bdi").all_inner_texts())
    assert page.locator(".sentence").all_inner_texts() == texts

    before, after = (page.locator(".tokens").nth(index).locator(".token") for index in (0, 1))
    assert (before.count(), after.count()) == (len(sweep.before.sentences[0]), len(sweep.after.sentences[0]))
    borders = "boxes => boxes.map(box => parseFloat(getComputedStyle(box).borderLeftWidth))"
    (thin,) = set(before.evaluate_all(borders))
    assert thin >= 1
    assert [width > thin for width in after.evaluate_all(borders)] == [each.new for each in sweep.after.sentences[0]]
    first, second = (before.nth(index).bounding_box()["x"] for index in (0, 1))
    assert (first > second) == (language == "urdu")
