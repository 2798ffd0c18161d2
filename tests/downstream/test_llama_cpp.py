"""The table of docs/runtimes.md, judged by llama.cpp itself. `-s` prints the shares of lines."""

import functools
import unicodedata

import pytest
import torch
from tokenizers.normalizers import NFC
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokext
from tests.downstream import llama_cpp
from tests.extend.helpers import backend, ids_of, run_extend, write_jsonl
from tests.tiny_models import edit_json, write_model

pytestmark = pytest.mark.llama_cpp

KINDS = {
    "default": {},
    "kept": {"pretokenizer": "keep"},
    "replace": {"method": "replace"},
    "kept-replace": {"pretokenizer": "keep", "method": "replace"},
    "served": {"serve_with": "llama.cpp"},
    "pruned": {"serve_with": "llama.cpp", "vocab_size": 30_000},
    "granite-sized": {"extension_size": 49_152 - 32_000},
    "script-only": {"target_script_only": True},
    "multiword": {"multiword_fraction": 0.5},
    "expand": {"method": "expand", "pretokenizer": "keep", "extension_size": 4000},
}
RIGHT, REFUSES, WRONG = "right", "refuses", "wrong"


@pytest.fixture(scope="module")
def extended(real_base, corpora, tmp_path_factory):
    """Maps a base and a kind to a miniature checkpoint with that vocabulary."""
    llama_cpp.install()

    @functools.cache
    def base_model(base):
        architecture = {"qwen2": "qwen2", "gemma3": "gemma3_text"}.get(base, "llama")
        # llama.cpp can't run a Gemma that ends before its first layer of global attention, the sixth.
        return write_model(tmp_path_factory.mktemp(base), real_base(base), architecture, True, num_hidden_layers=6)

    def build(base, kind, folder, model=None):
        keys = {"corpus": {"path": corpora / "hindi" / "train.jsonl.gz", "samples": 1000}, "extension_size": 16_000}
        result = run_extend(real_base(base), folder, **keys | KINDS[kind])
        keys = {"base_model": model or base_model(base), "extended_tokenizer": result.path}
        return tokext.init_embeddings(tokext.InitEmbeddingsConfig.parse(keys | {"output_dir": folder / "model"})).path

    return build


def export(model, gguf, **keys):
    return tokext.export(
        tokext.ExportConfig.parse({"model": model, "output": gguf, "llama_cpp": llama_cpp.FOLDER, **keys})
    )


def judge(corpora, model, gguf):
    """Whether the file gives `tokenizer.json`'s ids on 99% of the Hindi and of the English news lines."""
    tokenizer, eos, shares = backend(model), AutoTokenizer.from_pretrained(model).eos_token, []
    for language in ("hindi", "english"):
        lines = (corpora / language / "news.txt").read_text("utf-8").splitlines()
        if isinstance(tokenizer.normalizer, NFC):  # the page tells Qwen's users to
            lines = [unicodedata.normalize("NFC", line) for line in lines]
        theirs = llama_cpp.tokenize(gguf, lines, eos, tokenizer.token_to_id(eos))
        shares.append(sum(a == b for a, b in zip(theirs, ids_of(tokenizer, lines), strict=True)) / len(lines))
    print(f"\n{gguf.name}: {shares[0]:.1%} of Hindi lines, {shares[1]:.1%} of English")
    return RIGHT if min(shares) >= 0.99 else WRONG


@pytest.mark.parametrize(
    ("base", "kind", "exported", "converted"),
    [
        *((base, "kept", RIGHT, RIGHT) for base in ("llama3", "qwen2", "smollm2")),
        *((base, "kept-replace", RIGHT, REFUSES) for base in ("llama3", "qwen2", "smollm2")),
        *((base, "pruned", RIGHT, REFUSES) for base in ("qwen2", "smollm2")),
        *((base, kind, RIGHT, REFUSES) for base in ("qwen2", "tekken") for kind in ("default", "replace")),
        ("tekken", "script-only", RIGHT, REFUSES),
        *(("mistral7b", kind, RIGHT, RIGHT) for kind in ("default", "replace", "multiword", "pruned")),
        ("gemma3", "default", RIGHT, RIGHT),
        ("llama3", "served", RIGHT, RIGHT),
        ("smollm2", "default", REFUSES, REFUSES),
        ("llama3", "default", REFUSES, REFUSES),
        ("tekken", "multiword", REFUSES, REFUSES),
        ("smollm2", "expand", REFUSES, REFUSES),
        ("mistral7b", "expand", REFUSES, WRONG),
    ],
)
def test_each_kind_of_result_gets_the_right_ids_or_a_refusal(
    extended, corpora, tmp_path, base, kind, exported, converted
):
    model, gguf = extended(base, kind, tmp_path), tmp_path / "out" / "exported.gguf"
    if exported == REFUSES:
        with pytest.raises(tokext.TokextError, match=r"ids_differ|runtime_cannot_follow"):
            export(model, gguf)
        assert not gguf.parent.exists()
    else:
        export(model, gguf)
        assert judge(corpora, model, gguf) == RIGHT
        llama_cpp.run("llama-completion", gguf, "-no-cnv", "-t", "1", "-n", "1", "-p", "नदी")
    done = llama_cpp.convert(model, tmp_path / "stock.gguf")
    if converted == REFUSES:
        assert done.returncode and "pre-tokenizer was not recognized" in done.stderr
    else:
        assert judge(corpora, model, tmp_path / "stock.gguf") == converted


def test_serve_with_makes_qwen2_right_in_other_scripts_too(extended, corpora, tmp_path):
    texts = {name: {"path": corpora / name / "heldout.jsonl.gz"} for name in ("thai", "malayalam", "hindi")}
    report = export(extended("qwen2", "served", tmp_path), tmp_path / "model.gguf", retention_corpora=texts)
    assert (sum(text.mismatches for text in report.texts.values()), report.warnings) == (0, [])


def test_tekken_keeps_its_own_pattern_where_that_fits_better(real_base, tmp_path):
    llama_cpp.install()
    corpus = write_jsonl(tmp_path / "text.jsonl", ["Dün Ankara'da ve Türkiye'de yağmur yağdı."])
    model = write_model(tmp_path / "model", real_base("tekken"))
    assert export(model, tmp_path / "model.gguf", corpus=corpus).pattern == "tekken"


def test_gemmas_chat_markers_stay_whole(extended, tmp_path):
    model, text = extended("gemma3", "default", tmp_path), "<start_of_turn>user\n<table>नदी<end_of_turn>\n"
    export(model, tmp_path / "exported.gguf")
    assert llama_cpp.convert(model, tmp_path / "stock.gguf").returncode == 0
    for name in ("exported.gguf", "stock.gguf"):
        assert llama_cpp.tokenize(tmp_path / name, [text], "", -1) == ids_of(backend(model), [text])


def test_what_the_proof_cannot_settle_is_said_and_a_bare_tokenizer_refused(extended, tmp_path):
    model = extended("mistral7b", "granite-sized", tmp_path)
    edit_json(model / "generation_config.json", eos_token_id=[2, 1000])
    spaces, stops = export(model, tmp_path / "model.gguf").warnings
    assert "space after each special token" in spaces and backend(model).id_to_token(1000) in stops
    with pytest.raises(tokext.TokextError, match="missing_weights"):
        export(tmp_path / "add", tmp_path / "model.gguf")


def test_a_repaired_smollm2_is_exported_for_prose_and_a_refusal_keeps_the_earlier_file(extended, corpora, tmp_path):
    model, gguf = extended("smollm2", "default", tmp_path), tmp_path / "exported.gguf"
    texts = {"corpus": {"path": corpora / "hindi/heldout.jsonl.gz"}, "retention_corpus": {"path": "sample:english"}}
    assert export(model, gguf, **texts).pattern == "deepseek-v3"
    assert judge(corpora, model, gguf) == RIGHT
    written = gguf.read_bytes()
    with pytest.raises(tokext.TokextError, match=r"ids_differ.*code"):
        export(model, gguf, retention_corpora={"code": {"path": "sample:retention"}}, **texts)
    with pytest.raises(tokext.TokextError, match=r"invalid_value.*Q4_K_M"):
        export(model, gguf, quantize="Q9")
    assert gguf.read_bytes() == written


def test_llama_cpp_and_transformers_go_on_alike_from_an_exported_smollm2(extended, real_base, corpora, tmp_path):
    model = extended("smollm2", "pruned", tmp_path, real_base("smollm2"))
    whole, small = export(model, tmp_path / "whole.gguf"), export(model, tmp_path / "small.gguf", quantize="q4_k_m")
    assert small.size_bytes < 0.5 * whole.size_bytes
    assert judge(corpora, model, tmp_path / "small.gguf") == RIGHT
    tokenizer = AutoTokenizer.from_pretrained(model)
    loaded = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    for prompt in ("The capital of France is", "def fibonacci(n):\n    if", "भारत की राजधानी नई दिल्ली है। In English:"):
        inputs = tokenizer(prompt, return_tensors="pt")
        ours = tokenizer.decode(loaded.generate(**inputs, max_new_tokens=24, do_sample=False)[0])
        options = ["-no-cnv", "--no-escape", "-t", "1", "-n", "24", "--temp", "0", "-p", prompt]
        theirs = llama_cpp.run("llama-completion", whole.output, *options).decode(errors="replace")
        print(repr(ours))
        assert theirs.rstrip() == ours.rstrip()
