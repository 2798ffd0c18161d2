import pytest

from tokext.checkpoint.configs import edited, id_changes, size_changes, token_id_keys, with_defaults
from tokext.checkpoint.row_plan import NEW, RowPlan
from tokext.errors import TokextError

# Of six tokens on eight rows, 2 is removed; then two are added.
PLAN = RowPlan([0, 1, 3, 4, 5, NEW, NEW], base_vocab_size=6, padded_vocab_size=16)


def remapped(config):
    return edited(config, id_changes(config, "config.json", 8, PLAN, PLAN.survivors))


def test_ids_are_found_at_any_depth_and_nothing_else_is():
    config = {
        "eos_token_id": [4, 5],
        "pad_token_id": None,
        "sequence_bias": [[[3], -2]],
        "forced_decoder_ids": [[1, 5]],
        "text_config": {"vocab_size": 8, "image_token_index": 3},
        "audio_config": {"vocab_size": 100, "bos_token_id": 5},
        "codebook_eos_token_id": 5,
        "moe_layer_start_index": 3,
        "target_layer_ids": [3],
        "max_new_tokens": 5,
    }
    assert {str(key): key.id for key in token_id_keys(config, [8])} == {
        "eos_token_id[0]": 4,
        "eos_token_id[1]": 5,
        "sequence_bias[0][0][0]": 3,
        "forced_decoder_ids[0][1]": 5,
        "text_config.image_token_index": 3,
    }


def test_ids_that_name_no_row_are_kept():
    config = {"pad_token_id": -1, "bos_token_id": 50256}
    assert remapped(config) == config


@pytest.mark.parametrize(
    ("id_", "name"), [(2, "token_id_removed"), (7, "reserved_token_ids"), (9, "reserved_token_ids")]
)
def test_ids_that_would_change_meaning_are_refused(id_, name):
    with pytest.raises(TokextError, match=rf"{name}: `eos_token_id\[1\]`"):
        remapped({"eos_token_id": [1, id_]})


def test_sizes_count_rows_or_tokens_as_they_did():
    config = {"padded_vocab_size": 8, "vocab_size": 6, "hidden_size": 8, "vision_config": {"vocab_size": 8}}
    assert size_changes(config, 8, PLAN) == {("padded_vocab_size",): 16, ("vocab_size",): 7}
    config = {"vocab_size": 6, "unpadded_vocab_size": 6}
    assert size_changes(config, 6, PLAN) == {("vocab_size",): 16, ("unpadded_vocab_size",): 7}


def test_defaults_fill_nested_configs_but_add_none():
    defaults = {"bos_token_id": 1, "text_config": {"vocab_size": 8, "depth": 1}, "vision_config": {"depth": 1}}
    expected = {"bos_token_id": 1, "text_config": {"vocab_size": 8, "depth": 2}}
    assert with_defaults({"text_config": {"depth": 2}}, defaults) == expected
