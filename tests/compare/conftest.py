"""Miniatures that have learned a few lines by heart, so that what they write is clean until it is damaged."""

from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokext
from tests.tiny_models import edit_json
from tests.train.helpers import write_extended

# Model-written.
HINDI = [
    "सुबह होते ही किसान अपने खेत की ओर चल पड़ा और शाम तक वहीं काम करता रहा, फिर घर लौट आया।",
    "नदी के किनारे बसे उस छोटे से गाँव में हर साल एक बड़ा मेला लगता है और दूर से लोग आते हैं।",
    "विद्यार्थियों ने पुस्तकालय की किताबें क्रम से रखीं और उसके बाद मैदान में खेलने चले गए।",
]
ENGLISH = [
    "The meeting has been moved to the second floor, and it will start a little later than was planned.",
    "Please bring the figures for last month with you, since we shall have to decide on the new budget.",
    "Our neighbours have planted two apple trees by the gate, and hope for some fruit in a few years.",
]


@dataclass
class Pair:
    """A base and its extension, with the texts that both know."""

    root: Path

    @property
    def base(self):
        return self.root / "base"

    @property
    def extended(self):
        return self.root / "checkpoint"

    def keys(self, a, b, **keys):
        texts = {"corpus": {"path": self.root / "hindi.txt"}, "retention_corpus": {"path": self.root / "english.txt"}}
        generation = {"samples": 12, "chars": 50}
        return {"a": a, "b": b, "language": "hindi", **texts, "generation": generation, **keys}

    def compare(self, a, b, **keys):
        return tokext.compare(tokext.CompareConfig.parse(self.keys(a, b, output_dir=self.root / "comparison", **keys)))

    def favouring(self, ids, bias, folder):
        """A copy of the extension whose head adds `bias` to the logits of `ids`."""
        model = AutoModelForCausalLM.from_pretrained(self.extended)
        model.lm_head.bias.data[ids] += bias
        model.save_pretrained(folder)
        AutoTokenizer.from_pretrained(self.extended).save_pretrained(folder)
        return folder


def learn_by_heart(folder):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    encoded = tokenizer(HINDI + ENGLISH, add_special_tokens=False).input_ids
    rows = [torch.tensor([tokenizer.bos_token_id, *ids, tokenizer.eos_token_id]) for ids in encoded]
    labels = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.95))
    for step in range(400):
        optimizer.param_groups[0]["lr"] = 0.008 * min(step / 30, 1 - step / 400)
        model(labels.clamp(min=0), labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    pair = Pair(tmp_path_factory.mktemp("pair"))
    write_extended(pair.root, "phi", initializer_range=0.05, hidden_size=64, max_position_embeddings=512)
    for folder in (pair.base, pair.extended):
        (folder / "chat_template.jinja").unlink(missing_ok=True)
        edit_json(folder / "tokenizer_config.json", drop=["chat_template"])
        learn_by_heart(folder)
    (pair.root / "hindi.txt").write_text("\n".join(HINDI))
    (pair.root / "english.txt").write_text("\n".join(ENGLISH))
    return pair
