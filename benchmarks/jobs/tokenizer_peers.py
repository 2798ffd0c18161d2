"""The peers of `extend`. They use nothing of tokext's."""

import json
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

from bpe_continue import continue_training
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoTokenizer

from benchmarks.jobs import Work
from benchmarks.texts import read_texts

Merge = tuple[str, str]


def train_then_splice(base: str, corpus: str, budget: int, output: str, pre_tokenizer: Any = None) -> Work:
    """For a byte-level base. `pre_tokenizer`, as tokenizer.json spells it, takes the place of the base's."""

    def work() -> None:
        tokenizer = AutoTokenizer.from_pretrained(base)
        spec = json.loads(tokenizer.backend_tokenizer.to_str())
        spec["pre_tokenizer"] = pre_tokenizer or spec["pre_tokenizer"]
        # Added tokens keep their ids only if the model's vocabulary holds them.
        vocab = spec["model"]["vocab"] | {token["content"]: token["id"] for token in spec["added_tokens"]}
        trained = _train(spec, read_texts(corpus), len(vocab) + budget)
        candidates = [token for token in sorted(trained, key=trained.__getitem__) if token not in vocab]
        merges = [(left, right) for left, right in spec["model"]["merges"]]
        new_merges = _splice(vocab, merges, candidates, budget)
        spec["model"] |= {"vocab": vocab, "merges": merges + new_merges}
        extended = Tokenizer.from_str(json.dumps(spec))
        _check_rank_dead(extended, [left + right for left, right in new_merges])
        _save(extended, tokenizer, output)

    return work


def _train(spec: dict[str, Any], texts: Iterable[str], size: int) -> dict[str, int]:
    splitting = {key: spec[key] for key in ("normalizer", "pre_tokenizer")}
    fresh = Tokenizer.from_str(json.dumps({**splitting, "model": {"type": "BPE", "vocab": {}, "merges": []}}))
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    fresh.train_from_iterator(texts, trainer)
    return dict(fresh.get_vocab())


def _splice(vocab: dict[str, int], merges: list[Merge], candidates: list[str], budget: int) -> list[Merge]:
    """Grow `vocab` by `budget` tokens, each joined from the pieces that the rules so far yield. Returns the rules."""
    base = models.BPE(vocab, merges)
    ranks: dict[Merge, int] = {}
    for candidate in candidates:
        pieces = [token.value for token in base.tokenize(candidate)]
        while len(pieces) > 1:
            if ranked := [(ranks[pair], at) for at, pair in enumerate(pairwise(pieces)) if pair in ranks]:
                _, at = min(ranked)
                pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
            elif pieces[0] + pieces[1] in vocab:
                break
            else:
                vocab[pieces[0] + pieces[1]] = len(vocab)
                ranks[pieces[0], pieces[1]] = len(ranks)
                if len(ranks) == budget:
                    return list(ranks)
    return list(ranks)


def _check_rank_dead(tokenizer: Tokenizer, tokens: list[str]) -> None:
    model: Any = tokenizer.model
    ignore_merges, model.ignore_merges = model.ignore_merges, False
    if dead := [token for token in tokens if len(model.tokenize(token)) > 1]:
        raise RuntimeError(f"{len(dead)} new tokens are rank-dead")
    model.ignore_merges = ignore_merges


def bpe_continue(base: str, corpus: str, budget: int, output: str) -> Work:
    def work() -> None:
        tokenizer = AutoTokenizer.from_pretrained(base)
        extended = continue_training(
            tokenizer.backend_tokenizer,
            texts=read_texts(corpus),
            vocab_size=len(tokenizer) + budget,
            show_progress=False,
        )
        _save(extended, tokenizer, output)

    return work


def _save(extended: Tokenizer, like: Any, output: str) -> None:
    # Cheaper than wrapping `extended` in a transformers tokenizer, which copies it.
    like.save_pretrained(output)
    extended.save(str(Path(output) / "tokenizer.json"))
