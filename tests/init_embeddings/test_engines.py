"""Each engine against a slow, obvious implementation of its formula."""

import logging

import pytest
import torch

from tests.init_embeddings.helpers import EMBED, HEAD, METHODS, edit_tensors, load_model, same_bits, tensors_of
from tests.init_embeddings.oracle import Oracle


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("input_", "output"), [("uniform", "char_weighted"), ("char_weighted", "max_char"), ("max_char", "uniform")]
)
def test_subword(model, init, method, input_, output):
    base = model("phi")
    oracle = Oracle(base, init(base, method, subword={"input_averaging": input_, "output_averaging": output}))

    oracle.check(EMBED, oracle.subword(EMBED, input_), norm_of=oracle.target)
    oracle.check(HEAD, oracle.subword(HEAD, output))
    oracle.check("lm_head.bias", oracle.subword("lm_head.bias", output))


@pytest.mark.parametrize(
    ("keys", "input_norm", "output_norm"),
    [
        ({"input_norm_correction": "false", "output_norm_correction": "true"}, "none", "trained"),
        ({"input_hindi_norm": False, "output_norm_correction": True, "output_hindi_norm": True}, "trained", "target"),
    ],
)
def test_norm_correction(model, init, keys, input_norm, output_norm):
    base = model("phi")
    oracle = Oracle(base, init(base, subword=keys))

    oracle.check(EMBED, oracle.subword(EMBED, "uniform"), getattr(oracle, input_norm, None))
    oracle.check(HEAD, oracle.subword(HEAD, "uniform"), getattr(oracle, output_norm))
    oracle.check("lm_head.bias", oracle.subword("lm_head.bias", "uniform"))


def test_with_no_target_rows_the_median_is_of_all_and_mean_target_is_refused(model, init, refused):
    base = model()
    refused("no_target_rows", base, language="tamil", method="baseline")
    oracle = Oracle(base, init(base, language="tamil"))
    oracle.check(EMBED, oracle.subword(EMBED, "uniform"), norm_of=oracle.trained)


@pytest.mark.parametrize("arm", ["add", "replace"])
@pytest.mark.parametrize(
    ("mode", "ids"), [("mean_all", "trained"), ("mean_target", "target"), ("mean_hindi", "target")]
)
def test_baseline_means(model, init, arm, mode, ids):
    base = model()
    oracle = Oracle(base, init(base, arm, method="baseline", baseline={"mode": mode}))

    oracle.check(EMBED, [oracle.mean(EMBED, getattr(oracle, ids))] * 40, norm_of=oracle.trained)
    oracle.check(HEAD, [oracle.mean(HEAD, getattr(oracle, ids))] * 40)


def test_hf_default_draws_as_transformers_does(model, init):
    base = model()
    edit_tensors(base, lambda tensors: tensors[EMBED].mul_(torch.logspace(0, 2, 32)))
    keys = {"mode": "hf_default", "norm_correction": False}
    oracle = Oracle(base, init(base, method="baseline", baseline=keys))
    torch.manual_seed(0)
    resized = load_model(base).resize_token_embeddings(len(oracle.trained) + 4000).weight.detach()

    mean = oracle.mean(EMBED, oracle.trained)
    scores = (oracle.after[EMBED][oracle.new_ids] - mean) / (resized[-4000:] - mean).std(0)
    assert scores.mean().abs() < 0.1
    assert 0.9 < scores.std() < 1.1
    first = oracle.after[EMBED].clone()
    assert same_bits(tensors_of(init(base, method="baseline", baseline=keys).path)[EMBED], first)
    assert not same_bits(tensors_of(init(base, method="baseline", baseline={**keys, "seed": 1}).path)[EMBED], first)


def test_spare_and_untrained_rows_are_left_out(model, init):
    base = model(spare_rows=60)
    untrained = next(pieces for pieces in Oracle(base, init(base)).pieces if len(pieces) > 1)

    def spoil(tensors):
        tensors[EMBED][untrained] *= 1e-4
        tensors[HEAD][untrained] = 9  # as in Pythia, only the input row gives an unseen token away
        tensors[EMBED][-60:] = tensors[HEAD][-60:] = 1000

    edit_tensors(base, spoil)
    checkpoint = init(base)
    oracle = Oracle(base, checkpoint, untrained)

    oracle.check(EMBED, oracle.subword(EMBED, "uniform"), norm_of=oracle.target)
    oracle.check(HEAD, oracle.subword(HEAD, "uniform"))
    torch.testing.assert_close(oracle.after[HEAD][-1].double(), oracle.mean(HEAD, oracle.trained), rtol=0, atol=1e-7)
    assert checkpoint.summary["untrained_rows"] == 60 + len(set(untrained))
    assert checkpoint.summary["tokens_without_trained_piece"] == oracle.pieces.count([]) > 0


def test_a_tied_matrix_follows_the_output_keys_and_untie_gives_each_side_its_own(model, init, caplog):
    base = model("llama", True)
    keys = {"input_averaging": "max_char", "output_averaging": "char_weighted"}
    oracle = Oracle(base, init(base, subword=keys))
    oracle.check(EMBED, oracle.subword(EMBED, "char_weighted"))
    assert "`input_averaging`" in caplog.text

    oracle = Oracle(base, init(base, subword=keys, untie=True))
    oracle.check(EMBED, oracle.subword(EMBED, "max_char"), norm_of=oracle.target)
    oracle.check(HEAD, oracle.subword(EMBED, "char_weighted"))


def test_rows_are_computed_in_float32_and_rounded_once(model, init):
    base = model(dtype=torch.bfloat16)
    oracle = Oracle(base, init(base))
    exact = torch.stack(oracle.subword(HEAD, "uniform"))

    assert oracle.after[HEAD].dtype == torch.bfloat16
    assert ((oracle.after[HEAD][oracle.new_ids] - exact).abs() <= exact.abs() * 2**-8 + 1e-8).all()


def test_samples_are_logged(model, init, caplog, capsys):
    base = model()
    with caplog.at_level(logging.INFO, "tokext"):
        init(base, subword={"num_samples": 3})
    assert sum(message.startswith(f"{HEAD}[") for message in caplog.messages) == 3
    assert capsys.readouterr().out == ""
