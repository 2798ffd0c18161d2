"""A step's cache key must cover all the code that the step runs, and little else."""

import gc
import sys
from threading import get_ident

import pytest

from tokext.steps import caching
from tokext.steps.support.code_use import modules_used

PROGRAM = {
    "tokext": b"if TYPE_CHECKING:\n from tokext.lazy import late\n from tokext.unused import never",
    "tokext.step": b"""
import tokext
from tokext import package
from tokext.decorator import decorate
from tokext.direct import used as renamed
from tokext.types import Input
from tokext.unused import never

TABLE = {1: renamed}

def helper(): return TABLE[1], package.anything

@decorate
def step(given: Input):
    from tokext.inner import thing
    return helper(), tokext.late()

def other_step(): return never()
""",
    "tokext.direct": b"from tokext.unused import never\nfrom tokext.effect import run\nrun()\ndef used(): pass",
    "tokext.package": b"class Any:\n def method(self):\n  import tokext.deep",
    **{f"tokext.{name}": b"" for name in ("lazy", "unused", "decorator", "types", "inner", "effect", "deep")},
}


def test_every_way_of_naming_code_is_followed():
    unreached = set(PROGRAM) - modules_used(PROGRAM, "tokext.step", "step")
    assert unreached == {"tokext.unused", "tokext.decorator"}


@pytest.mark.parametrize("step", ["count_words", "count_shard", "merge_counts"])
def test_word_counts_outlive_edits_to_all_but_the_reading_code(step):
    used = modules_used(caching._sources(), "tokext.steps.inputs", step)
    assert {"tokext.corpus.csv_format", "tokext.corpus.chunk_table", "tokext.languages.normalizers"} <= used
    assert {name.split(".")[1] for name in used}.isdisjoint({"stages", "tokenizer", "report", "registry", "cli"})


def test_the_keys_cover_every_function_that_real_steps_call(project, monkeypatch):
    monkeypatch.setenv("TOKEXT_WORKERS", "1")  # so that this process sees every call
    called = {}

    def note(frame, event, _):
        module = frame.f_globals.get("__name__", "")
        if not module.startswith("tokext.") or frame.f_code.co_name == "<module>":
            return
        # Neither what a log's handler calls nor the hiding of a progress bar can change a result.
        while (caller := frame.f_back) and frame.f_code.co_name not in ("<module>", "callHandlers", "_hidden_bar"):
            if caller.f_code.co_name == "guarded" and frame.f_code is caller.f_locals["function"].__code__:
                called.setdefault((frame.f_globals["__name__"], frame.f_code.co_name), set()).add(module)
            frame = caller

    def pause_while_collecting(phase, _):
        # The collector closes abandoned generators, of any step or test, on top of whichever step is running.
        if get_ident() == traced_thread:
            sys.settrace(None if phase == "start" else note)

    traced_thread = get_ident()
    gc.callbacks.append(pause_while_collecting)
    sys.settrace(note)
    try:
        project.run(extend={"extension_size": 100, "method": "replace"})
    finally:
        gc.callbacks.remove(pause_while_collecting)
        sys.settrace(None)
    assert {"count_words", "extend_tokenizer", "init_embeddings", "verify_checkpoint"} <= {name for _, name in called}
    for (module, step), modules in called.items():
        ran = {name for name in modules if not name.startswith(caching._ALWAYS_USED)}
        assert ran - modules_used(caching._sources(), module, step) == set(), step
