"""Every kind of result gives the ids of its tokenizer.json in each version of transformers, and after its saves."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from transformers import CodeLlamaTokenizer

from tests.downstream import load_and_save
from tests.downstream.results import (
    ARCHITECTURES,
    OPTIONS,
    SAMPLES,
    as_the_file_gives,
    identity_of,
    write_base,
    write_miniature,
    write_result,
)
from tests.tiny_models import edit_json
from tests.tiny_tokenizers import write_tokenizer
from tokext.tokenizer.comparison import AWKWARD_TEXTS

VERSIONS = ("4.57", "5.0", "5.3", "current")
TEXTS = [
    *(line for name in ("hindi", "english") for line in (SAMPLES / f"{name}.txt").read_text().splitlines()[:8]),
    *AWKWARD_TEXTS,
    "In 1921, <s>हिन्दी</s> 12345<|im_start|> भाषा<|endoftext|>",
]


@dataclass(frozen=True)
class Result:
    tokenizer: Path
    checkpoint: Path
    expected: dict
    trusts: tuple = (False, True)
    """How a trainer may load it."""


def built(folder, base, trusts=(False, True), **options):
    tokenizer, checkpoint = write_result(folder, base, **options)
    return Result(tokenizer, checkpoint, as_the_file_gives(tokenizer, TEXTS) | identity_of(base), trusts)


def matrix(root, tokenizer_of, options=OPTIONS, **keys):
    for kind, architecture in ARCHITECTURES.items():
        base = write_base(root / kind / "base", tokenizer_of(kind), architecture)
        for name in options:
            yield f"{kind}-{name}", built(root / kind / name, base, **OPTIONS[name], **keys)


def corner_cases(root):
    # transformers looks for Mistral's faulty pattern in more than 100,000 ids beside an old config.
    base = write_base(root / "large", write_miniature(root / "large-files", "tekken", filler=100_000), "mistral")
    edit_json(base / "config.json", transformers_version="4.43.0")
    yield "large", built(root / "large-result", base, multiword_fraction=0.2)

    files = write_tokenizer(root / "prefix-files", "gpt2")
    spec = json.loads((files / "tokenizer.json").read_text())
    edit_json(files / "tokenizer.json", pre_tokenizer=spec["pre_tokenizer"] | {"add_prefix_space": True})
    yield "prefix-space", built(root / "prefix-result", write_base(root / "prefix", files, "llama"))

    # Its class is kept, since infilling is written in Python.
    files = write_tokenizer(root / "code-files", "metaspace")
    model = json.loads((files / "tokenizer.json").read_text())["model"]
    CodeLlamaTokenizer(model["vocab"], [tuple(merge) for merge in model["merges"]]).save_pretrained(files)
    yield "code-llama", built(root / "code-result", write_base(root / "code", files, "llama"))

    # Beside a qwen2 config, a named role leaves only the variant with a subclass.
    for kind, trusts in (("llama3", (False, True)), ("qwen2", (True,))):
        files = write_miniature(root / f"{kind}-role-files", kind)
        token = "<|im_end|>" if kind == "qwen2" else "<unk>"
        edit_json(files / "tokenizer_config.json", image_token=token)
        base = write_base(root / f"{kind}-role", files, ARCHITECTURES[kind])
        yield f"{kind}-named-role", built(root / f"{kind}-role-result", base, trusts)


@pytest.fixture(scope="module", params=["miniature", pytest.param("real", marks=pytest.mark.slow)])
def results(request, tmp_path_factory):
    root = tmp_path_factory.mktemp(request.param)
    if request.param == "miniature":
        return dict([*matrix(root, lambda kind: write_miniature(root / kind / "files", kind)), *corner_cases(root)])
    real_base, corpora = (request.getfixturevalue(name) for name in ("real_base", "corpora"))
    options = ("add", "replace-multiword", "expand")
    return dict(matrix(root, real_base, options, corpus=corpora / "hindi/news.txt", extension_size=3000))


def faults(cases, outcomes):
    found = []
    for (name, result, case), outcome in zip(cases, outcomes, strict=True):
        if wrong := outcome.get("error") or [key for key, value in result.expected.items() if outcome[key] != value]:
            found.append(f"{name}: {Path(case['folder']).name}, trust_remote_code={case['trust_remote_code']}: {wrong}")
    return found


def load(folder, trust, save_to=None):
    return {"folder": str(folder), "trust_remote_code": trust, "save_to": save_to and str(save_to)}


def saved(result, version, trust, generation):
    return result.checkpoint.with_name(f"saved-by-{version}-{trust}-{generation}")


def training(result, version):
    """A load and a save; then, as when a run is resumed, another of each. The first save is loaded in every way."""
    yield load(result.tokenizer, False)
    yield load(result.checkpoint, None)
    for trust in result.trusts:
        first, second = (saved(result, version, trust, generation) for generation in (1, 2))
        yield load(result.checkpoint, trust, first)
        yield load(first, trust, second)
        yield from (load(first, other) for other in result.trusts if other != trust)
        yield load(second, result.trusts[0])


@pytest.fixture(scope="module")
def trained(results, peer, tmp_path_factory):
    """Maps a version to its faults. One process runs all of a peer's cases, since the imports are the slow part."""

    @cache
    def run(version):
        cases = [(name, result, case) for name, result in results.items() for case in training(result, version)]
        if version == "current":
            return faults(cases, [load_and_save.outcome(TEXTS, case) for _, _, case in cases])
        job = tmp_path_factory.mktemp("job") / "job.json"
        job.write_text(json.dumps({"texts": TEXTS, "cases": [case for _, _, case in cases]}))
        printed = peer(f"transformers-{version}").run(load_and_save.__file__, job, timeout=1800)
        return faults(cases, map(json.loads, printed.splitlines()))

    return run


@pytest.mark.parametrize("version", VERSIONS)
def test_ids_roles_and_templates_hold_before_and_after_a_trainers_saves(trained, version):
    assert trained(version) == []


@pytest.mark.parametrize("version", VERSIONS[:-1])
def test_what_an_older_version_saved_loads_in_the_current_one(results, trained, version):
    trained(version)
    cases = [
        (name, result, load(saved(result, version, trust, 2), not trust))
        for name, result in results.items()
        for trust in result.trusts
    ]
    assert faults(cases, [load_and_save.outcome(TEXTS, case) for _, _, case in cases]) == []


@pytest.mark.parametrize("version", VERSIONS[:-1])
def test_a_peer_is_the_version_that_it_is_named_after(peer, version):
    script = "from importlib.metadata import version; print(version('transformers'))"
    assert peer(f"transformers-{version}").run("-c", script).startswith(f"{version}.")
