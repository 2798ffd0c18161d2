"""A base and its checkpoint side by side, with the slow, obvious way to compute a new row."""

import re
import statistics
from functools import cached_property

import torch
from tokenizers import Tokenizer, decoders

from tests.init_embeddings.helpers import tensors_of


class Oracle:
    def __init__(self, base, checkpoint, untrained=()):
        self.base = Tokenizer.from_file(str(base / "tokenizer.json"))
        self.extended = Tokenizer.from_file(str(checkpoint.path / "tokenizer.json"))
        self.before, self.after = tensors_of(base), tensors_of(checkpoint.path)
        self.new_ids = range(self.extended.get_vocab_size() - 40, self.extended.get_vocab_size())
        self.trained = [id_ for id_ in range(self.base.get_vocab_size()) if id_ not in untrained]
        self.target = [id_ for id_ in self.trained if re.search("[\u0900-\u097f]", self.text(id_))]

    def text(self, id_):
        return decoders.ByteLevel().decode([self.base.id_to_token(id_)])

    def new_text(self, id_):
        return self.extended.decode([id_])

    def weighted(self, name, ids, weights):
        return sum(weight * self.before[name][id_].double() for id_, weight in zip(ids, weights, strict=True))

    @cached_property
    def pieces(self):
        splits = []
        for id_ in self.new_ids:
            token = self.extended.id_to_token(id_)
            if id_ in self.extended.get_added_tokens_decoder():
                token = "".join(part for part, _ in self.base.pre_tokenizer.pre_tokenize_str(token))
            splits.append([piece.id for piece in self.base.model.tokenize(token) if piece.id in self.trained])
        return splits

    def mean(self, name, ids):
        return sum(self.before[name][id_].double() for id_ in ids) / len(ids)

    def subword(self, name, averaging):
        rows = []
        for pieces in self.pieces:
            if averaging == "char_weighted":
                pieces = [id_ for id_ in pieces for _ in self.text(id_)]
            if averaging == "max_char" and pieces:
                pieces = [max(pieces, key=lambda id_: len(self.text(id_)))]
            rows.append(self.mean(name, pieces or self.trained))
        return rows

    def check(self, name, rows, norm_of=None, atol=1e-7):
        if norm_of:
            median = statistics.median(self.before[name][id_].double().norm().item() for id_ in norm_of)
            rows = [row * median / row.norm() for row in rows]
        torch.testing.assert_close(self.after[name][self.new_ids].double(), torch.stack(rows), rtol=1e-5, atol=atol)
