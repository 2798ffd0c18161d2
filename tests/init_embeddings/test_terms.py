import pytest
import torch

import tokext
from tests.extend.helpers import write_jsonl
from tests.extend.test_required import SPECIALS, TERMS, assert_delivered
from tests.init_embeddings.helpers import extend_base, load_model, load_tokenizer
from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer


@pytest.mark.parametrize(("style", "method"), [("gpt2", "replace"), ("metaspace", "add"), ("specials_last", "expand")])
def test_a_checkpoint_keeps_its_terms_and_verifies(tmp_path, style, method):
    base = write_model(tmp_path / "base", write_tokenizer(tmp_path / "tokenizer", style))
    # Thai leaves the pattern cutting at the marks of the Hindi terms.
    keys = {"terms": TERMS, "special_tokens": SPECIALS, "extension_size": 130, "language": "thai"}
    extended = extend_base(base, method, tmp_path, corpus=write_jsonl(tmp_path / "c.jsonl", ["ภาษาไทย"]), **keys)
    keys = {"base_model": base, "extended_tokenizer": extended, "output_dir": tmp_path / "out"}
    folder = tokext.init_embeddings(tokext.InitEmbeddingsConfig.parse(keys)).path
    tokenizer = assert_delivered(folder, TERMS, SPECIALS)

    for text in (" COVID-19", SPECIALS[0]):
        pieces = load_tokenizer(base).encode(f"a{text}", add_special_tokens=False)[1:]
        expected = load_model(base).get_output_embeddings().weight[pieces].mean(0)
        id_ = tokenizer.encode(f"a{text}", add_special_tokens=False)[-1]
        torch.testing.assert_close(load_model(folder).get_output_embeddings().weight[id_], expected)

    retention = write_jsonl(tmp_path / "r.jsonl", ["From New York to Yale with COVID-19."])
    report = tokext.verify(tokext.VerifyConfig.parse({"path": folder, "base": base, "retention_corpus": retention}))
    assert [check for check in report.checks if check.status == "fail"] == []
    assert f"{len(TERMS)} terms" in next(check.detail for check in report.checks if check.name == "required_tokens")
