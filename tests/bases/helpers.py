"""Taking a base through every stage, with transformers' own loading and logits as the judge."""

import math

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokext
from tests.init_embeddings.helpers import ENGLISH, extend_base, read_json
from tests.verify.helpers import expect

TEXTS = [ENGLISH, "यह भारत की एक नदी है और लोग इसका पानी पीते हैं।"]
CALIBRATED = {
    "method": "calibrated",
    "calibrated": {
        "corpus": {"path": "sample:hindi", "samples": 20},
        "retention_corpus": {"path": "sample:english"},
        "tokens": 2000,
    },
}


def resize(base, root, extension="add", **keys):
    tokenizer = extend_base(base, extension, root)
    keys = {"base_model": base, "extended_tokenizer": tokenizer, "output_dir": root / "out", **keys}
    return tokext.init_embeddings(tokext.InitEmbeddingsConfig.parse(keys)).path


def load(folder, auto_class=AutoModelForCausalLM):
    model, report = auto_class.from_pretrained(folder, output_loading_info=True, dtype=torch.float32)
    assert not any(report.values()), report
    return model.float().eval()


def score(root, *folders, texts=TEXTS, **keys):
    (root / "scored.txt").write_text("\n".join(texts))
    keys = {"models": list(folders), "corpus": {"path": root / "scored.txt"}, **keys}
    return list(tokext.eval_init(tokext.EvalInitConfig.parse(keys)).results.values())


@torch.no_grad()
def bits_per_byte(model, tokenizer, texts=TEXTS):
    nats = 0.0
    for text in texts:
        ids = torch.tensor([tokenizer.bos_token_id, *tokenizer.encode(text, add_special_tokens=False)])
        nats += torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="sum").item()
    return nats / len("".join(texts).encode()) / math.log(2)


def assert_sound(base, out, auto_class=AutoModelForCausalLM, texts=TEXTS):
    """`verify` passes, the old ids have the base's logits, new ones occur, and `eval_init` scores both rightly."""
    expect("", out, base)
    before, after = load(base, auto_class), load(out, auto_class)
    tokenizer = AutoTokenizer.from_pretrained(out)
    rows = min(len(before.get_input_embeddings().weight), read_json(out / "init_summary.json")["base_vocab_size"])
    remap = read_json(out / "id_remap.json") if (out / "id_remap.json").exists() else {id_: id_ for id_ in range(rows)}
    old, new = torch.tensor([(int(old), new) for old, new in remap.items() if int(old) < rows]).T
    with torch.no_grad():
        expected, actual = before(old[None, 100::20][:, :20]).logits, after(new[None, 100::20][:, :20]).logits
    torch.testing.assert_close(actual[..., new], expected[..., old], rtol=0, atol=1e-5)
    assert max(tokenizer.encode("\n".join(texts))) > new.max()
    of_base, of_result = score(out.parent, base, out, texts=texts)
    assert of_result.bpb == pytest.approx(bits_per_byte(after, tokenizer, texts), rel=1e-5)
    return of_base.bpb, before
