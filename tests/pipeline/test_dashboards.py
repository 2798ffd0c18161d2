"""A run's and a sweep's pages in ZenML and MLflow: what is recorded for them, and what Chromium shows of that.

The run is a local one with no setting. The sweep's stack is set up like a cluster's: it reaches MLflow over HTTP, and
the browser knows both servers by other names.
"""

import json
import re
import shutil
from datetime import datetime
from types import SimpleNamespace

import pytest
import yaml
from playwright.sync_api import expect, sync_playwright
from tokenizers import Tokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode
from zenml.client import Client

from tests.golden.stored import stored
from tests.pipeline.conftest import make_project
from tests.pipeline.previews import assert_readable_previews, preview, tables, text_of
from tests.pipeline.servers import mlflow_server, zenml_server
from tokext import TokextError
from tokext.artifacts import Token
from tokext.cli.main import main
from tokext.config.pipeline import PipelineConfig
from tokext.materializers.previews import boxed
from tokext.pipelines.runtime.launch import run_report
from tokext.registry import run_record, runs
from tokext.report.verdict import run_verdict, sweep_verdict
from tokext.steps.support.dashboards import describe_pages
from tokext.steps.support.mlflow_store import connect

ZENML_HOST, MLFLOW_HOST = "zenml.localhost", "mlflow.localhost"
CORPUS_NAME = "_a_ <b>&amp; $1 @x.txt"
MARKUP = "<img src=x onerror=alert(1)> [a](b) **c** _d_ `<i>` \\* &lt; ~~e~~ # | $f$"
WAIT_MS = 40_000


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOKEXT_HOME", str(folder))
        with (
            connect() as client,
            zenml_server(folder) as zenml,
            mlflow_server(folder, client.tracking_uri, MLFLOW_HOST) as mlflow,
        ):
            project = make_project(tmp_path_factory.mktemp("shown"))
            corpus = shutil.copyfile(project.corpus, project.root / CORPUS_NAME)
            yield SimpleNamespace(client=client, zenml=zenml, mlflow=mlflow, project=project, corpus=corpus)


def tracked(site, run):
    return site.client.get_run(run.run_metadata["mlflow_run_id"])


@pytest.fixture(scope="module")
def run(site):
    return site.project.run(corpus={"path": str(site.corpus)})


@pytest.fixture(scope="module")
def sweep(site, run):
    client, project = Client(), site.project
    components = {kind: found[0].id for kind, found in client.active_stack_model.components.items()}
    addresses = {"TOKEXT_ZENML_UI_URL": f"http://{ZENML_HOST}/", "TOKEXT_MLFLOW_UI_URL": f"http://{MLFLOW_HOST}"}
    environment = addresses | {"MLFLOW_TRACKING_URI": site.mlflow.url}
    stack = client.create_stack("like-a-cluster", components)
    client.update_stack(stack.id, environment=environment)
    keys = project.keys(methods=["add"], extension_sizes=[20, 100], output_dir=str(project.root / "out"))
    (project.root / "sweep.yaml").write_text(yaml.safe_dump(keys))
    site.mlflow.wait()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ZENML_ACTIVE_STACK_ID", str(stack.id))
        assert main(["sweep", "-c", str(project.root / "sweep.yaml")]) == 0
        swept = client.get_pipeline("sweep").last_run
        return SimpleNamespace(run=swept, pages=describe_pages(swept))


def test_a_run_keeps_all_that_the_first_release_logged(site, run):
    data, released = tracked(site, run).data, stored("registry/versions.json")["versions"][0]["run"]
    for kind in ("params", "metrics", "tags"):  # the ids of minor artifacts follow the steps, which have changed
        lost = released[kind].keys() - getattr(data, kind).keys()
        assert [key for key in lost if not key.startswith("zenml.artifact.")] == []
    assert {
        "zenml.artifact.init_embeddings.checkpoint",
        "zenml.artifact.extend_tokenizer.tokenizer",
    } <= data.tags.keys()
    assert data.tags["zenml.run_name"] == run.name


def test_without_the_full_record_only_idle_defaults_and_minor_ids_go(site):
    keys = {"init_embeddings": {"focus": {"epochs": 3}}, "registry": {"full_record": False}}
    config = PipelineConfig.parse(keys)
    run_id = runs.open_run(site.client, "lean", "lean", {runs.ZENML_RUN_TAG: "lean"})
    run_record.log_config(site.client, run_id, config)
    site.client.set_terminated(run_id)
    logged = site.client.get_run(run_id).data.params
    assert [key for key in logged if re.search(r"\.(baseline|focus|calibrated)\.", key)] == [
        "init_embeddings.focus.epochs"
    ]
    assert {"init_embeddings.subword.temperature", "eval_init.max_length", "registry.experiment"} <= logged.keys()
    ids = {"init_embeddings.checkpoint": "1", "gather_texts.texts": "2"}
    assert run_record.artifact_tags(config, ids) == {"zenml.artifact.init_embeddings.checkpoint": "1"}


def test_the_corpus_is_logged_with_its_size(site, run):
    held = run.steps["count_words"].regular_outputs["eval_text"].load().texts
    training = [line for line in site.corpus.read_text().splitlines() if line not in held]
    record, words = tracked(site, run), sum(len(line.split()) for line in training)
    assert (record.data.metrics["training_docs"], record.data.metrics["training_words"]) == (len(training), words)
    (dataset,) = (each.dataset for each in record.inputs.dataset_inputs)
    assert dataset.name == f"{words / 1000:.3g}k words of {CORPUS_NAME}"
    assert json.loads(dataset.source) == {"uri": str(site.corpus)}
    assert record.data.tags["corpus.digest"].startswith(dataset.digest)


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({}, "hindi add-400 subword, SmolLM2-135M"),
        ({"model_id": "https://me:secret@host/models/nano/?key=secret"}, "hindi add-400 subword, nano"),
        (
            {"languages": {name: {"corpus": {"path": "a"}} for name in ("thai", "hi")}, "model_id": "models:/m@ready"},
            "hindi-thai add-30000 subword, models:/m@ready",
        ),
        ({"tokenizer": "models:/m/1"}, "vocabulary of models:/m/1 subword, SmolLM2-135M"),
    ],
)
def test_a_name_tells_the_language_the_settings_the_base_and_the_time(keys, name):
    assert run_record.run_name(PipelineConfig.parse(keys), datetime(2026, 1, 31, 9, 30)) == f"{name}, 2026-01-31 09:30"


def test_the_printed_addresses_come_with_a_command_only_where_no_server_is_in_use(site, run, sweep, monkeypatch):
    local = describe_pages(run)
    assert local["ZenML"] == f"{tracked(site, run).data.tags['zenml.run_url']} (after `zenml login --local`)"
    assert local["MLflow"].endswith(f" (after `mlflow ui --backend-store-uri {site.client.tracking_uri}`)")
    assert re.fullmatch(rf"http://{ZENML_HOST}/projects/\S+", sweep.pages["ZenML"])
    assert re.fullmatch(rf"http://{MLFLOW_HOST}/#/\S+", sweep.pages["MLflow"])
    monkeypatch.setenv("TOKEXT_ZENML_UI_URL", "javascript:alert(1)")
    with pytest.raises(TokextError, match="invalid_value: TOKEXT_ZENML_UI_URL is not a web address"):
        describe_pages(run)


def test_every_artifact_has_a_readable_preview(run, sweep):
    assert_readable_previews(run)
    assert_readable_previews(sweep.run)


def shown_bytes(cell):
    """The bytes that a previewed token spells."""
    parts = re.split("<code[^>]*>(.*?)</code>", cell)
    texts = [text_of(part).removeprefix("◌").encode() for part in parts[::2]]
    codes = [bytes.fromhex(part.replace("␣", "20")) for part in parts[1::2]]
    return b"".join(text + code for text, code in zip(texts, [*codes, b""], strict=True))


def test_the_tokenizers_preview_spells_exactly_its_first_new_tokens(site, run):
    artifact = run.steps["extend_tokenizer"].regular_outputs["tokenizer"]
    old, new = (Tokenizer.from_file(f"{at}/tokenizer.json") for at in (site.project.base, artifact.load().path))
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    added = sorted(new.token_to_id(token) for token in new.get_vocab().keys() - old.get_vocab().keys())[:50]
    assert any("\ufffd" in new.decode([id_]) for id_ in added)
    rows = next(iter(tables(preview(artifact)).values()))
    assert {int(id_): shown_bytes(cell) for id_, cell in rows} == {
        id_: bytes(map(byte_of.get, new.id_to_token(id_))) for id_ in added
    }


@pytest.fixture(scope="module")
def browser(site):
    """A browser that reaches the two servers, by the names and ports that the links have, and nothing else."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    names = {"127.0.0.1:8237": site.zenml, ZENML_HOST: site.zenml, "127.0.0.1:5000": site.mlflow}
    names[MLFLOW_HOST] = site.mlflow
    rules = [*(f"MAP {name} 127.0.0.1:{server.port}" for name, server in names.items()), "MAP * ~NOTFOUND"]
    flags = ["--disable-gpu", "--disable-quic", "--no-proxy-server", f"--host-resolver-rules={', '.join(rules)}"]
    site.zenml.wait()
    site.mlflow.wait()
    expect.set_options(timeout=WAIT_MS)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=flags)
        context = launched.new_context(viewport={"width": 1280, "height": 800}, reduced_motion="reduce")
        context.set_default_timeout(WAIT_MS)
        # As for a user who has closed the chat panel that MLflow opens on a first visit.
        context.add_init_script("localStorage['mlflow.assistant.fab.autoOpenedOnFirstLoad_v1'] = 'true'")
        yield context
    expect.set_options(timeout=None)


@pytest.fixture
def page(browser):
    yield browser.new_page()
    for each in browser.pages:
        each.close()


def follow(link):
    """Click a link, and return the tab that it opens."""
    with link.page.context.expect_page() as opened:
        link.click()
    return opened.value


def there_and_back(page, address, run, name):
    """Click from a run's page in ZenML to its page in MLflow, and back. Returns the one in MLflow."""
    page.goto(address.split()[0])
    in_mlflow = follow(page.get_by_role("link", name=run.run_metadata["mlflow_run_url"]))
    page.close()
    expect(in_mlflow.get_by_role("heading", name=name)).to_be_in_viewport()
    back = follow(in_mlflow.get_by_role("link", name="Open this run in ZenML"))
    expect(back.get_by_role("heading", level=1)).to_contain_text(run.name)
    expect(back.get_by_text(run.run_metadata["verdict"])).to_be_in_viewport()
    assert back.get_by_role("link", name=run.run_metadata["verdict"]).count() == 0
    assert back.url == address.split()[0]
    back.close()
    return in_mlflow


def test_a_click_leads_each_way_for_a_local_run(site, run, page):
    name, verdict = f"hindi add-100 subword, {site.project.base.name}, ", run_verdict(run_report(run))
    page = there_and_back(page, describe_pages(run)["ZenML"], run, name)
    expect(page.get_by_text(verdict.headline)).to_be_in_viewport()
    expect(page.get_by_text(f"words of {CORPUS_NAME}")).to_be_in_viewport()
    expect(page.get_by_role("link", name="token_reduction", exact=True)).to_be_in_viewport()
    assert CORPUS_NAME in verdict.basis
    expect(page.get_by_text(verdict.basis)).to_be_attached()
    keys = [key for row in page.get_by_role("row").all_inner_texts() for key in row.split()[:1]]
    assert keys.index("extend.extension_size") < keys.index("count_shards") < keys.index("init_embeddings.focus.seed")
    version = page.get_by_role("link", name="See version 1").evaluate("link => link.href")
    assert version == run.run_metadata["mlflow_model_url"]

    page = follow(page.get_by_role("link", name="Read the report"))
    expect(page.frame_locator("iframe").get_by_text("surviving_rows")).to_be_attached()
    assert page.url == run.run_metadata["mlflow_report_url"]
    page.goto(version)
    expect(page.get_by_role("link", name=name)).to_be_visible()


def test_a_click_leads_each_way_for_a_sweep_behind_other_names(site, sweep, page):
    page = there_and_back(page, sweep.pages["ZenML"], sweep.run, "hindi sweep of 2, ")
    assert page.url == sweep.pages["MLflow"]
    verdict = sweep_verdict(sweep.run.steps["conclude_sweep"].output.load())
    expect(page.get_by_text(verdict.headline.replace("`", ""))).to_be_in_viewport()
    expect(page.get_by_role("link", name="add-20")).to_be_in_viewport()
    page.get_by_role("link", name="add-20").click()
    expect(page.get_by_role("heading", name="add-20")).to_be_visible()
    expect(page.get_by_role("link", name="Open this run in ZenML")).to_have_attribute("href", sweep.pages["ZenML"])

    page.go_back()
    page.get_by_role("link", name="Runs", exact=True).first.click()
    for name in ("hindi sweep of 2", "hindi add-100 subword", "words of corpus.txt", f"words of {CORPUS_NAME}"):
        expect(page.get_by_text(name)).to_be_visible()


def test_a_failed_runs_page_opens_with_its_error_as_text(site, run, page):
    run_id = runs.open_run(site.client, "failures", "failed", {runs.ZENML_RUN_TAG: "failed"})
    runs.fail_run(site.client, run_id, f"{MARKUP} Set `corpus.text_field`.")
    page.goto(f"http://{MLFLOW_HOST}/{runs.page_of(site.client, run_id)}")
    note = page.locator("p", has_text="The run failed.")
    expect(note).to_be_visible()
    assert note.inner_text() == f"The run failed. {MARKUP} Set corpus.text_field."
    assert note.locator("*").all_inner_texts() == ["The run failed.", "corpus.text_field"]


def test_zenml_shows_the_previews(site, run, page):
    page.goto(describe_pages(run)["ZenML"].split()[0])
    expect(page.get_by_text("open_run")).to_be_visible()
    page.get_by_role("button", name="Fit view").click()
    shown = {
        "ExtendedTokenizer": re.compile("with 100 new tokens.*◌ाE0A4", re.S),
        "Checkpoint": f"{site.project.base} with 100 new tokens, whose rows the engine subword filled.",
        "CheckReport": "surviving_rows",
        "WordCounts": "Count␣<script>alert(2)</script>498",
    }
    for kind, text in shown.items():
        page.locator(".react-flow__node").filter(has=page.get_by_text(kind, exact=True)).click()
        sheet = page.get_by_role("dialog")
        sheet.get_by_role("tab", name="Visualization").click()
        sheet.get_by_role("button", name="Load Preview").click()
        expect(sheet.frame_locator("iframe").locator("body")).to_contain_text(text)
        page.keyboard.press("Escape")
        expect(sheet).to_be_hidden()


@pytest.mark.parametrize(("words", "leftward"), [("بچے کھیلتے ہیں", True), ("बच्चे खेलते हैं", False)])
def test_boxed_tokens_run_in_their_scripts_direction(page, words, leftward):
    page.set_content(boxed([Token(hex=word.encode().hex(), new=False) for word in words.split()]))
    first, _, last = (box.bounding_box()["x"] for box in page.locator("bdi").all())
    assert (first > last) == leftward
