"""`passage_bytes`: every model predicts the same bytes from the same bytes."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.eval_init.oracles import TEXTS, loop_bpb
from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer
from tokext.artifacts import Documents, ModelRef
from tokext.config.eval_init import ScoringOptions
from tokext.inference.windows import split_document
from tokext.stages.eval_init import score_model

# Model-written, and cut by hand at 20 bytes. A Thai or Devanagari character takes 3.
PASSAGES = [
    ["The river rises in", " the northern hills", "\nand runs south."],
    ["แม่น้ำ", "ไหลผ่า", "นเมือง"],
    ["यह एक", " नदी है"],
    ["a"],
]


def test_each_model_scores_each_passage_alone(model, run, tmp_path):
    other = write_model(tmp_path / "other", write_tokenizer(tmp_path / "t", "metaspace"), initializer_range=0.3)
    (tmp_path / "text.jsonl").write_text("\n".join(json.dumps({"text": "".join(each)}) for each in PASSAGES))
    report = run(model, other, data_file=tmp_path / "text.jsonl", passage_bytes=20)
    passages = [passage for document in PASSAGES for passage in document]
    assert report.passage_bytes == 20
    for folder in (model, other):
        result = report.results[folder.name]
        assert (result.num_docs, result.num_bytes) == (4, len("".join(passages).encode()))
        assert result.bpb == pytest.approx(loop_bpb(folder, 256, 256, passages), rel=1e-5)


def test_zero_is_off_and_the_pipelines_scorer_follows_the_key(model, run, score):
    assert run(model, passage_bytes=0) == run(model)
    options = ScoringOptions.parse({"passage_bytes": 20, "device": "cpu"})
    report = score_model(ModelRef(str(model)), "ours", {"target": Documents(TEXTS, {})}, options)["target"].report
    assert report.passage_bytes == 20
    assert report.results["ours"] == score(model, passage_bytes=20) != score(model)


def walk(text, max_bytes):
    """The same cuts, found a character at a time."""
    while len(text.encode()) > max_bytes:
        ends = [end for end in range(1, len(text)) if len(text[:end].encode()) <= max_bytes]
        end = max([end for end in ends if text[end].isspace()] or ends)
        yield text[:end]
        text = text[end:]
    yield text


@given(st.text("ab \n\téहिน😀", min_size=12), st.integers(4, 20))
def test_passages_fit_and_lose_nothing(text, max_bytes):
    assert split_document(text, max_bytes) == list(walk(text, max_bytes))
