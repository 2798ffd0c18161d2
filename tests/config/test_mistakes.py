"""A refused config names each of its mistakes once, under the keys that the command takes."""

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokext.config.extend import ExtendConfig
from tokext.config.init_embeddings import InitEmbeddingsConfig
from tokext.config.pipeline import PipelineConfig
from tokext.config.reader import apply_overrides
from tokext.config.spelling import respell_in
from tokext.config.sweep import SweepConfig
from tokext.errors import TokextError

GOOD = ["language=hindi", "corpus.path=c"]
MISTAKES = {
    "extend.extension_size=0": "invalid_value: `extend.extension_size` can't be '0'",
    "extend.methd=add": "unknown_key: `extend.methd` is not a key. Did you mean `extend.method`?",
    "extend.terms=nowhere.txt": "unreadable_file: `extend.terms` can't be read",
    "extend.special_tokens=[a]": "undeliverable_token: 'a' can't be a special token",
    "eval_corpus.pth=e": "unknown_key: `eval_corpus.pth` is not a key. Did you mean `eval_corpus.path`?",
    "retention_corpus.glob=x": "the corpus has no source. Set its `retention_corpus.path`",
    "corpus.hf_data_files={a: b}": "invalid_value: `corpus.hf_data_files` can't be",
    "init_embeddings.subword.input_averaging=gemma_weighted": "Set `init_embeddings.subword.gemma_model`",
    "tokenizer_only=perhaps": "invalid_value: `tokenizer_only` can't be 'perhaps'",
    "gates.max_target_bpb_ratio=high": "invalid_value: `gates.max_target_bpb_ratio` can't be 'high'",
    "max_length=9": "unknown_key: `max_length` is not a key. Did you mean `eval_init.max_length`?",
    "holdout=3": "invalid_value: `holdout` can't be '3'. It should be a block of keys.",
}


def refusal(model, overrides):
    with pytest.raises(TokextError) as caught:
        model.parse(apply_overrides({}, overrides))
    return caught.value


@given(
    st.sampled_from([PipelineConfig, SweepConfig]), st.lists(st.sampled_from(list(MISTAKES)), min_size=1, unique=True)
)
def test_any_set_of_mistakes_gives_one_line_for_each(model, chosen):
    lines = str(refusal(model, GOOD + chosen)).splitlines()
    assert len(lines) == len(chosen), lines
    assert [each for each in chosen if not any(MISTAKES[each] in line for line in lines)] == []


@pytest.mark.parametrize(
    ("model", "overrides", "expected"),
    [
        (PipelineConfig, "languages.hi.corpus.pth=c", "`languages.hindi.corpus.pth` is not a key"),
        (PipelineConfig, "languages.thai.corpus.path=c languages.klingon.corpus.path=c", "no profile for `klingon`"),
        (PipelineConfig, "language=indonesian corpus.path=c extend.method=replace", "Use `extend.method=add`"),
        (PipelineConfig, "language=klingon corpus.path=c", "`extend.script_normalizer` and `extend.remove_script`"),
        (PipelineConfig, "init_embeddings.method=calibrated", "Set `init_embeddings.calibrated.retention_corpus.path`"),
        (
            PipelineConfig,
            "corpus.pth=c init_embeddings.method=calibrated init_embeddings.calibrated.retention_corpus.path=r",
            "`corpus.pth` is not a key",
        ),
        (PipelineConfig, "language=klingon corpus.path=c", "unknown_language: there is no profile for `klingon`"),
        (ExtendConfig, "modelid=m corpus.path=c", "`modelid` is not a key. Did you mean `model_id`?"),
        (SweepConfig, "extend.extension_size=0", "`extend.extension_size` can't be"),
        (SweepConfig, "engines=[baseline,subword] init_embeddings.untie=3", "`init_embeddings.untie` can't be"),
        (SweepConfig, "engines=[calibrated]", "Set `init_embeddings.calibrated.retention_corpus.path`"),
        (SweepConfig, "methods=[add,graft]", "unknown_method: `methods.1` can't be 'graft'"),
        (
            InitEmbeddingsConfig,
            "base_model=b extended_tokenizer=t output_dir=o method=calibrated",
            "Set `calibrated.corpus.path`",
        ),
    ],
)
def test_one_mistake_is_named_once_and_as_the_command_spells_it(model, overrides, expected):
    (line,) = str(refusal(model, overrides.split())).splitlines()
    assert expected in line


@pytest.mark.parametrize(
    ("block", "advice", "expected"),
    [
        (
            "init_embeddings",
            "Use `method=subword` or `untie=true`",
            "Use `init_embeddings.method=subword` or `init_embeddings.untie=true`",
        ),
        ("eval_init", "Lower `max_docs`, or check `revision`", "Lower `eval_init.max_docs`, or check `revision`"),
        (None, "Lower `max_docs` or `extension_size`", "Lower `max_docs` or `extend.extension_size`"),
        ("extend", "Did you mean `terms`? Set `extend.terms`", "Did you mean `terms`? Set `extend.terms`"),
    ],
)
def test_a_stages_advice_is_spelled_as_a_run_takes_it(block, advice, expected):
    assert respell_in(advice, PipelineConfig, block) == expected


def test_the_error_of_several_is_named_for_the_first_and_lists_them():
    error = refusal(ExtendConfig, ["extension_size=0", "corpus.glob=c", "methd=add"])
    names = ["unknown_key", "invalid_value", "corpus_source_unset", "missing_key"]
    assert (error.name, [each.name for each in error.mistakes]) == (names[0], names)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
