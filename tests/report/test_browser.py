"""The page in Chromium, for a corpus that holds markup."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.sweep.helpers import measure
from tests.tiny_tokenizers import write_tokenizer
from tokext.config.sweep import SweepConfig
from tokext.report.pages import sweep_page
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
WIDTH_OVER_PLAIN = """sentence => {
    const width = () => {
        const all = new Range();
        all.selectNodeContents(sentence);
        return all.getBoundingClientRect().width;
    };
    sentence.style.whiteSpace = 'pre';
    const coloured = width();
    sentence.textContent = sentence.textContent;
    return coloured / width();
}"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.mark.parametrize("language", SENTENCES)
def test_the_page(browser, language, tmp_path):
    texts = [SENTENCES[language], MARKUP]
    (tmp_path / "corpus.txt").write_text("\n".join(texts * 5))
    base_folder = write_tokenizer(tmp_path / "<script>", "specials_first")
    keys = {"model_id": base_folder, "language": language, "corpus": {"path": tmp_path / "corpus.txt"}}
    config = SweepConfig.parse(keys | {"methods": ["add", "replace"], "extension_sizes": [10, 500]})
    base, arms = measure(config, texts, tmp_path / "arms")
    report = conclude(config, base, arms, choose_arm(config, base, arms), [], [], {"zenml.run_name": MARKUP})
    (path := tmp_path / "report.html").write_text(sweep_page(report))

    page, requests, complaints = browser.new_page(viewport={"width": 400, "height": 800}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(path.as_uri())
    assert (requests, complaints) == ([path.as_uri()], [])
    assert page.locator("script, img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert page.locator("section").first.locator("h1").inner_text().find(f"“{report.chosen.arm.method}”") > 0
    assert {"add", "replace"} <= set(page.locator("svg text").all_text_contents())
    assert "script" in "".join(page.locator(".token bdi").all_inner_texts())

    sentences = page.locator(".sentence")
    assert sentences.all_inner_texts() == [texts[0], texts[0], MARKUP, MARKUP]
    before, after = sentences.nth(0), sentences.nth(1)
    assert before.locator(".new").count() == 0 < after.locator(".new").count()
    paints = before.locator("span").evaluate_all("spans => spans.map(span => getComputedStyle(span).backgroundImage)")
    assert len(set(paints)) > 3 and all(paint.startswith("linear-gradient") for paint in paints)
    page.set_viewport_size({"width": 1200, "height": 800})
    first, last = (span.bounding_box()["x"] for span in (before.locator("span").first, before.locator("span").last))
    assert (first > last) == (language == "urdu")
    # Letters that no longer joined, or marks that had lost their letters, would take another width.
    assert before.evaluate(WIDTH_OVER_PLAIN) == pytest.approx(1, abs=0.01)
