"""The benchmarks of the engines, the GPU and pretraining, on a miniature model."""

import gzip
import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokext
from benchmarks import engines, gpu, pretrain
from benchmarks.passages import against, sample_texts
from benchmarks.texts import read_texts
from tests.simulated_gpus import SimulatedGpus
from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer
from tests.train.helpers import QUICK
from tokext.inference.windows import split_document


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpora")
    for language in ("hindi", "english"):
        texts = list(read_texts(Path(tokext.__file__).parent / f"samples/{language}.txt"))
        (folder / language).mkdir()
        (folder / language / "news.txt").write_text("\n".join(texts[:2]), "utf-8")
        for name, part in (("heldout", texts[2:5]), ("train", texts[5:])):
            lines = "".join(json.dumps({"text": text}) + "\n" for text in part)
            (folder / language / f"{name}.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    return folder


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("miniature")
    return write_model(folder / "base", write_tokenizer(folder / "tokenizer", "specials_first"))


def rows(output):
    """The cells of the printed tables, less their two first lines."""
    lines = [line for line in output.splitlines() if line.startswith("| ")]
    return [cells for line in lines if (cells := line[2:-2].split(" | "))[0] not in ("Text", "Arm")]


def plain_bpb(folder, texts, passage_bytes):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder).float(), AutoTokenizer.from_pretrained(folder)
    passages, nats = [passage for text in texts for passage in split_document(text, passage_bytes)], 0
    for passage in passages:
        ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(passage, add_special_tokens=False)]])
        nats += model(ids, labels=ids).loss.item() * (ids.shape[1] - 1)
    return nats / math.log(2) / len("".join(passages).encode())


def test_the_table_of_engines_holds_a_plain_loops_figures(corpora, base, tmp_path, capsys):
    keys = f"--model {base} --new-tokens 40 --engines subword --passage-bytes 30 60 --scored 2 1 1"
    engines.main([str(corpora), str(tmp_path), *keys.split()])
    table, texts = rows(capsys.readouterr().out), sample_texts(corpora, [2, 1, 1])
    assert [cells[0] for cells in table] == [*texts, *texts]
    for (name, before, after), size in zip(table, [30] * 3 + [60] * 3, strict=True):
        expected = [plain_bpb(folder, texts[name], size) for folder in (base, tmp_path / "subword")]
        figures = [float(before), *map(float, after.removesuffix("×").split(", "))]
        assert figures == pytest.approx([*expected, expected[1] / expected[0]], abs=1e-3)


def test_the_interval_pairs_the_passages():
    base = np.stack([np.arange(1.0, 21), np.ones(20)], axis=1)
    assert against(base * [2, 1], base) == "21.000, 2.000× (2.000 to 2.000)"
    low, high = map(float, against(base[::-1], base).partition("(")[2].removesuffix(")").split(" to "))
    assert low < 0.8 < 1.25 < high


def test_the_table_of_training_holds_a_plain_loops_figures(corpora, base, tmp_path, capsys):
    arguments = [str(corpora), str(tmp_path), *f"--model {base} --new-tokens 40 --scale 0.05".split()]
    arguments += [f"{key}={value}" for key, value in QUICK.items()]
    texts = pretrain.scored_texts(corpora, 0.05)
    for options in ([], ["--control"]):
        pretrain.main([*arguments, *options])
        output = capsys.readouterr().out
        trained, table = re.search(r"The model is (.*)\.", output)[1], rows(output)
        assert [cells[0] for cells in table] == ["Hindi Wikipedia", "Hindi news", "English news", "Python source"]
        for name, _, before, ratio in table:
            expected = [plain_bpb(folder, texts[name], 4096) for folder in (base, trained)]
            assert [float(before), float(ratio)] == pytest.approx([expected[0], expected[1] / expected[0]], abs=1e-3)
        assert float(table[0][3]) < 0.97


def test_the_gpu_benchmark_stops_the_fit_and_reports_its_peak(corpora, base, monkeypatch, caplog):
    for name, size in (("reset_peak_memory_stats", 0), ("max_memory_allocated", 2**30), ("max_memory_reserved", 2**31)):
        monkeypatch.setattr(torch.cuda, name, lambda size=size: size)
    with SimulatedGpus(monkeypatch, 2**36), caplog.at_level("INFO", "tokext"):
        rate, _, _, *peaks = gpu.time_fit(base, corpora, new_tokens=40, steps=2)
    assert re.findall(r"Held-out loss after (\S+) tokens", caplog.text) == ["2,048", "4,096"]
    assert int(rate.replace(",", "")) > 0
    assert peaks == ["1.0 GiB", "2.0 GiB"]
