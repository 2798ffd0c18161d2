import json
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.golden.stored import V1
from tests.registry.conftest import keep_texts
from tests.tiny_models import edit_json
from tokext.cli.main import main
from tokext.registry.lineage import was_ready
from tokext.registry.promotion import Promotion
from tokext.registry.texts import TEXTS_TAG
from tokext.registry.versions import local_path

CHECKPOINTS = ("registry/1", "registry/2", "checkpoint")


class Intercepted:
    """A client that calls `before` ahead of each read or write of the model's aliases and tags."""

    def __init__(self, client, before):
        self.client, self.before = client, before

    def __getattr__(self, name):
        if "registered_model" in name:
            self.before(name)
        return getattr(self.client, name)


def promote(contender, before=lambda call: None, margin=0.01):
    promotion = Promotion(replace(contender, client=Intercepted(contender.client, before)), margin)
    return promotion.ruling if promotion.ruling.status == "fail" else promotion.complete()


def ready(contender):
    return str(contender.client.get_registered_model(contender.version.name).aliases.get("ready"))


def interleave(contenders, choose):
    """Promote them all at once. `choose` picks which of those still at work makes the next call."""
    turns, paused, at_work = [threading.Semaphore(0) for _ in contenders], threading.Semaphore(0), []

    def run(index):
        try:
            return promote(contenders[index], lambda call: (paused.release(), turns[index].acquire()))
        finally:
            at_work.remove(index)
            paused.release()

    with ThreadPoolExecutor(len(contenders)) as pool:
        futures = []
        for index in range(len(contenders)):
            at_work.append(index)
            futures.append(pool.submit(run, index))
            paused.acquire()
        while at_work:
            turns[choose(at_work)].release()
            paused.acquire()
    return [future.result() for future in futures]


@pytest.fixture
def ranked(add_version):
    """Three versions, the best first."""
    versions = sorted(map(add_version, CHECKPOINTS), key=lambda each: each.texts["target"].tokens)
    counts = [each.texts["target"].tokens for each in versions]
    assert counts[0] < 0.99 * counts[1] and counts[1] < 0.99 * counts[2]
    return versions


def unsettled(store, name):
    return [tag for tag in store.get_registered_model(name).tags if tag.startswith("tokext.promoting.")]


def test_ready_ends_on_the_best_whatever_the_interleaving(ranked, store):
    best, name = ranked[0], ranked[0].version.name

    def overtaken(calls, slow):
        turns = iter([slow] * calls)
        return lambda at_work: turn if (turn := next(turns, 1 - slow)) in at_work else at_work[0]

    schedules = [(ranked[:2], overtaken(calls, slow)) for calls in range(3, 9) for slow in (0, 1)]
    schedules += [(ranked, random.Random(seed).choice) for seed in range(12)]
    for contenders, choose in schedules:
        store.delete_registered_model_alias(name, "ready")
        rulings = interleave(contenders, choose)
        assert ready(best) == best.number and rulings[0].status != "fail"
        assert not unsettled(store, name)


@pytest.mark.parametrize("next_run", ["retry", "middle"])
def test_a_run_that_is_killed_after_overwriting_a_better_version_loses_nothing(ranked, store, next_run):
    better, middle, worse = ranked
    calls = []

    def overtaken_then_killed(call):
        if calls[-1:] == ["set_registered_model_alias"]:
            raise KeyboardInterrupt
        calls.append(call)
        if call == "set_registered_model_alias":
            promote(better)

    with pytest.raises(KeyboardInterrupt):
        promote(worse, overtaken_then_killed)
    assert ready(worse) == worse.number and unsettled(store, better.version.name)
    assert was_ready(store, store.get_model_version(better.version.name, better.number))  # so `clean` spares it
    assert promote(worse if next_run == "retry" else middle).status == "fail"
    assert ready(worse) == better.number and not unsettled(store, better.version.name)


def test_of_two_languages_that_race_the_lower_version_keeps_ready(add_version, store):
    first = add_version("registry/1")
    second = add_version("registry/2", text=["Plain English, which both cut alike."], language="english")
    # Neither beats the other: each spends far more on the other's text than the other says that it does.
    for each in (first, second):
        each.measured_on = {"target": replace(each.texts["target"], tokens=1)}
        store.delete_model_version_tag(each.version.name, each.number, TEXTS_TAG)
        each.version = store.get_model_version(each.version.name, each.number)
        del each.texts
        keep_texts(store, each.version, each.texts)
    for early, late in ((first, second), (second, first)):
        store.delete_registered_model_alias(first.version.name, "ready")
        waiting = Promotion(late, 0.01)
        promote(early)
        waiting.complete()
        assert ready(first) == first.number


def test_the_same_ids_in_portable_files_need_no_gain(add_version, tmp_path, capsys):
    old = shutil.copytree(V1 / "registry/1", tmp_path / "old")
    edit_json(old / "tokenizer_config.json", tokenizer_class="TokenizersBackend")
    promote(holder := add_version(old))
    assert main(["handoff", f"models:/{holder.version.name}@ready", "--json", f"output_dir={tmp_path}/job"]) == 0
    assert json.loads(capsys.readouterr().out)["warnings"][0].startswith("needs_transformers_5")
    assert promote(mended := add_version("registry/1")).status == "pass" and ready(holder) == mended.number
    (old / "README.md").write_text("another checkpoint")
    assert promote(add_version(old)).status == "fail"


def test_an_alias_that_was_moved_by_hand_is_not_undone(ranked, store):
    best, middle, worst = ranked
    promote(best)
    store.set_registered_model_alias(best.version.name, "ready", worst.number)
    assert promote(middle).status == "pass" and ready(middle) == middle.number


@pytest.mark.parametrize(
    ("language", "status"), [("hindi", "pass"), ("devanagari", "fail"), ("marathi", "fail"), ("thai", "fail")]
)
def test_against_a_version_without_text_only_its_own_language_wins(add_version, language, status):
    promote(add_version("registry/2", stores_text=False))
    ruling = promote(add_version("registry/1", language=language))
    assert ruling.status == status and ruling.metrics["gain_over_ready"] > 0.01


def test_a_holder_whose_text_was_altered_is_not_beaten_until_a_rerun_restores_it(add_version):
    promote(holder := add_version("registry/2"))
    for text in (local_path(holder.version.source).parent / "evaluation_texts").iterdir():
        text.write_text(text.read_text().replace("hindi", "tamil"))
    assert "evaluation text of version 1 is gone or altered" in promote(add_version("registry/1")).detail
    add_version("registry/2")
    assert promote(add_version("registry/1")).status == "pass"
