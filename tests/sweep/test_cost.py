import pytest
from safetensors.torch import load_file

import tokext
from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer
from tokext.artifacts import ModelRef, ModelSize
from tokext.checkpoint.size import model_size
from tokext.config.init_embeddings import InitOptions
from tokext.decision.measure import estimate_price


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    root = tmp_path_factory.mktemp("price")
    base = write_tokenizer(root / "base", "specials_first")
    keys = {"model_id": base, "corpus": {"path": "sample:hindi"}, "extension_size": 200, "output_dir": root}
    return base, tokext.extend(tokext.ExtendConfig.parse(keys))


def stored(folder):
    return load_file(folder / "model.safetensors")


@pytest.mark.parametrize(
    ("architecture", "tied", "options"),
    [("llama", True, {}), ("llama", True, {"untie": True}), ("phi", False, {"pad_to_multiple_of": 1})],
)
def test_the_price_is_what_the_checkpoint_grows_by(tokenizers, tmp_path, architecture, tied, options):
    base, extended = write_model(tmp_path / "base", tokenizers[0], architecture, tied, spare_rows=7), tokenizers[1]
    keys = {"base_model": base, "extended_tokenizer": extended.path, "output_dir": tmp_path / "out", **options}
    before, after = stored(base), stored(tokext.init_embeddings(tokext.InitEmbeddingsConfig.parse(keys)).path)
    (base / "model.safetensors").unlink()
    size = model_size(ModelRef(str(base)))
    price = estimate_price(size, extended.summary["final_vocab_size"], 0.5, InitOptions.parse(options))
    assert size.parameters == sum(tensor.numel() for tensor in before.values())
    assert size.parameters + price.added_parameters == sum(tensor.numel() for tensor in after.values())
    assert price.added_bytes == sum(t.nbytes for t in after.values()) - sum(t.nbytes for t in before.values())


def test_idle_experts_are_not_read(tokenizers, tmp_path):
    few, many = (
        model_size(ModelRef(str(write_model(tmp_path / str(n), tokenizers[0], "nemotron_h", n_routed_experts=n))))
        for n in (2, 4)
    )
    router_rows = 2 * few.width
    assert many.body_parameters - few.body_parameters == router_rows < many.parameters - few.parameters


def test_speed_weighs_shorter_text_against_a_larger_head(tokenizers):
    size = ModelSize(
        parameters=1, rows=128, width=10, row_parameters=20, tied=False, body_parameters=2560, bytes_per_parameter=2
    )
    price = estimate_price(size, 256, 0.5, InitOptions())
    assert (price.estimated_speedup, price.estimated_other_speedup) == (1.5, 0.75)
    assert model_size(ModelRef(str(tokenizers[0]))) is None
