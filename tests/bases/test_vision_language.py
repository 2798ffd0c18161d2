"""The text side of vision-language models."""

import pytest
from transformers import AutoModelForImageTextToText, AutoTokenizer

from tests.bases.helpers import CALIBRATED, assert_sound, bits_per_byte, resize, score
from tests.tiny_models import write_vision_language_model
from tests.tiny_tokenizers import write_tokenizer
from tokext import TokextError


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("tokenizer"), "specials_last")


@pytest.mark.parametrize(
    "architecture",
    [
        *("mistral3", "qwen2_5_vl"),
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("llava", "qwen3_vl", "gemma3", "llama4")),
    ],
)
def test_it_is_calibrated_and_scored(tokenizer, tmp_path, architecture):
    base = write_vision_language_model(tmp_path / "base", tokenizer, architecture)
    out = resize(base, tmp_path, "replace", **CALIBRATED)
    bpb, model = assert_sound(base, out, AutoModelForImageTextToText)
    assert bpb == pytest.approx(bits_per_byte(model, AutoTokenizer.from_pretrained(base)), rel=1e-5)


def test_the_probe_trains_it(tokenizer, tmp_path):
    base = write_vision_language_model(tmp_path / "base", tokenizer, "mistral3")
    (result,) = score(tmp_path, base, probe_steps=2, probe_batch_size=2, probe_corpus={"path": "sample:hindi"})
    assert result.probe_curve[-1].bpb < result.probe_curve[0].bpb


def test_a_model_that_reads_ahead_is_not_scored(tokenizer, tmp_path):
    base = write_vision_language_model(tmp_path / "base", tokenizer, "paligemma")
    with pytest.raises(TokextError, match="see those after it"):
        score(tmp_path, base)
