"""The recipes of docs/runtimes.md, as written there, judged by llama.cpp itself. `-s` prints the shares of lines."""

import functools
import unicodedata

import pytest
from tokenizers.normalizers import NFC
from transformers import AutoTokenizer

import tokext
from tests.downstream import llama_cpp
from tests.extend.helpers import backend, ids_of, run_extend
from tests.tiny_models import write_model

pytestmark = pytest.mark.llama_cpp

USUAL, NAMED, SCORES = "Convert as usual", "Name the pattern", "Write the scores"
KINDS = {
    "default": {},
    "kept": {"pretokenizer": "keep"},
    "multiword": {"multiword_fraction": 0.5},
}


@pytest.fixture(scope="module")
def extended(real_base, corpora, tmp_path_factory):
    """Maps a base, a kind and a method to a miniature checkpoint with that vocabulary, and `extend`'s warning."""
    llama_cpp.install()

    @functools.cache
    def base_model(base):
        return write_model(
            tmp_path_factory.mktemp(base), real_base(base), "qwen2" if base == "qwen2" else "llama", True
        )

    def build(base, kind, method, folder):
        corpus = {"path": corpora / "hindi" / "train.jsonl.gz", "samples": 1000}
        size = 4000 if method == "expand" else 16_000  # llama.cpp scans the text once for each literal token
        result = run_extend(real_base(base), folder, corpus=corpus, extension_size=size, method=method, **KINDS[kind])
        keys = {"base_model": base_model(base), "extended_tokenizer": result.path, "output_dir": folder / "model"}
        checkpoint = tokext.init_embeddings(tokext.InitEmbeddingsConfig.parse(keys))
        return checkpoint.path, result.summary["pretokenizer"]["runtime_warning"]

    return build


def shares_of_lines(corpora, model, folder, heading, pattern=""):
    """Converts `model`, and returns the shares of Hindi and of English lines that get `tokenizer.json`'s ids."""
    converted = llama_cpp.follow(heading, model, folder, pattern)
    assert converted.returncode == 0, converted.stderr[-2000:]
    tokenizer, eos, shares = backend(model), AutoTokenizer.from_pretrained(model).eos_token, []
    for language in ("hindi", "english"):
        lines = (corpora / language / "news.txt").read_text("utf-8").splitlines()
        if isinstance(tokenizer.normalizer, NFC):  # the page tells Qwen's users to
            lines = [unicodedata.normalize("NFC", line) for line in lines]
        theirs = llama_cpp.tokenize(folder / "model.gguf", lines, eos, tokenizer.token_to_id(eos))
        shares.append(sum(a == b for a, b in zip(theirs, ids_of(tokenizer, lines), strict=True)) / len(lines))
    print(f"\n{heading} {pattern}: {shares[0]:.1%} of Hindi lines, {shares[1]:.1%} of English")
    return shares


@pytest.mark.parametrize(
    ("base", "kind", "method", "heading", "pattern"),
    [
        ("llama3", "kept", "add", USUAL, ""),
        ("qwen2", "kept", "add", USUAL, ""),
        ("smollm2", "kept", "add", USUAL, ""),
        ("llama3", "kept", "replace", NAMED, "llama-bpe"),
        ("qwen2", "kept", "replace", NAMED, "qwen2"),
        ("smollm2", "kept", "replace", NAMED, "smollm"),
        *(("qwen2", "default", method, NAMED, "qwen35") for method in ("add", "replace")),
        *(("smollm2", "default", method, NAMED, "deepseek-v3") for method in ("add", "replace")),
        *(("tekken", "default", method, NAMED, "qwen35") for method in ("add", "replace")),
        *(("mistral7b", "default", method, SCORES, "") for method in ("add", "replace")),
        ("mistral7b", "multiword", "add", SCORES, ""),
    ],
)
def test_a_recipe_gives_the_right_ids(extended, corpora, tmp_path, base, kind, method, heading, pattern):
    model, warning = extended(base, kind, method, tmp_path)
    assert (warning is None) == (kind == "kept")
    assert min(shares_of_lines(corpora, model, tmp_path, heading, pattern)) >= 0.99
    assert not pattern or f"`{pattern}`" in llama_cpp.PAGE
    # The page's own check, which covers the BOS too. Then the weights must load beside the vocabulary.
    (tmp_path / "text.txt").write_text("यह नदी 1921 में बनी थी। The river is old.", "utf-8")
    theirs, ours = llama_cpp.follow("Check your own text", model, tmp_path).stdout.splitlines()
    assert theirs == ours
    llama_cpp.run("llama-completion", tmp_path / "model.gguf", "-no-cnv", "-t", "1", "-n", "1", "-p", "नदी")


@pytest.mark.parametrize(
    ("base", "kind", "method"),
    [
        ("llama3", "default", "add"),
        ("tekken", "default", "add"),
        ("mistral7b", "default", "add"),
        ("llama3", "multiword", "add"),
        ("smollm2", "kept", "expand"),
    ],
)
def test_what_converts_silently_wrong_has_a_warning(extended, corpora, tmp_path, base, kind, method):
    model, warning = extended(base, kind, method, tmp_path)
    assert shares_of_lines(corpora, model, tmp_path, USUAL)[0] < 0.99
    assert "llama.cpp" in warning
