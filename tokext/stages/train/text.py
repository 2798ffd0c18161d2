"""Which text each step trains on. It follows from the job alone, so every process and every restart agrees."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from tokext.errors import TokextError
from tokext.formats.training import Recipe
from tokext.inference.loading import CheckedModel
from tokext.inference.windows import Window
from tokext.token_files.dataset import TokenDataset
from tokext.tokenizer.chats import ChatTemplate
from tokext.tokenizer.load import LoadedTokenizer
from tokext.training.trainer import Example


class TrainingSteps:
    """Steps of target sequences from token files, with replayed ones after them.

    `vocabulary` is the tokenizer of the token files. If the `model` has another, as a control does, it reads the same
    stretches of text in its own tokens, under the same weight, so that a byte counts alike for both.
    """

    def __init__(
        self,
        recipe: Recipe,
        token_files: Sequence[str],
        replay: Sequence[list[str]],
        start_token: str,
        model: CheckedModel,
        vocabulary: LoadedTokenizer,
    ) -> None:
        self.count, self.batch_size = recipe.steps, recipe.batch_size
        self._recipe, self._model, self._vocabulary = recipe, model, vocabulary
        self._targets = recipe.batch_size - recipe.replay_sequences
        self._start_id, self._template = model.tokenizer.bpe.ids[start_token], ChatTemplate(model.tokenizer.hf)
        random = np.random.default_rng(recipe.seed)
        self._datasets = [TokenDataset(path, vocabulary.hf, recipe.sequence_length) for path in token_files]
        self._order = sequence_order([len(dataset) for dataset in self._datasets], recipe.sequences, random)
        self._replay = [self._packed(texts, random) for texts in replay if texts]
        if recipe.replay_sequences and not self._replay:
            remedy = "Raise `replay.max_written_tokens`, or set `replay.corpora`."
            raise TokextError("empty_corpus", "no replay text is left outside the target language", remedy)

    def examples(self, step: int, place: int) -> list[Example]:
        recipe = self._recipe
        if place >= self._targets:
            turn, source = divmod(step * recipe.replay_sequences + place - self._targets, len(self._replay))
            replayed = self._replay[source][turn % len(self._replay[source])]
            weight = 1 / (recipe.replay_sequences * recipe.sequence_length)
            return [Example(Window(replayed, len(replayed) - 1), weight, is_replay=True)]
        if step * self._targets + place >= len(self._order):
            return []
        dataset, index = self._order[step * self._targets + place]
        ids = self._own_ids(self._datasets[dataset][int(index)]["input_ids"].tolist())
        longest, weight = self._model.context or len(ids), 1 / (self._targets * recipe.sequence_length)
        parts = [ids[first : first + longest] for first in range(0, len(ids), longest)]
        return [Example(Window(np.array([self._start_id, *part], np.int32), len(part)), weight) for part in parts]

    def _own_ids(self, ids: list[int]) -> list[int]:
        theirs, ours = self._vocabulary.bpe, self._model.tokenizer.bpe
        if theirs is ours:
            return ids
        own: list[int] = []
        for is_special, run in groupby(ids, theirs.is_special):
            if is_special:
                own += [ours.ids[theirs.tokens[id_]] for id_ in run if theirs.tokens[id_] in ours.ids]
            else:
                own += self._template.encode(b"".join(map(theirs.token_bytes, run)).decode(errors="ignore"))
        return own or [self._start_id]

    def _packed(self, texts: list[str], random: np.random.Generator) -> list[NDArray[np.int32]]:
        """Sequences that each open a passage, as a model's input would, and are filled up with the next ones."""
        length, passages = self._recipe.sequence_length, []
        for ids in map(self._template.encode, texts):
            passages += [[ids[0], *ids[first : first + length]] for first in range(1, len(ids), length)]
        sequences: list[list[int]] = []
        for index in random.permutation(len(passages)):
            if not sequences or len(sequences[-1]) > length:
                sequences.append([])
            sequences[-1] += passages[index]
        return [np.array(ids[: length + 1], np.int32) for ids in sequences]


def sequence_order(sizes: Sequence[int], count: int, random: np.random.Generator) -> NDArray[np.int64]:
    """`count` pairs of a dataset and an index into it, shuffled, with no repeat until all have been taken.

    A part of a pass is shared equally among the datasets, as far as each reaches, so that a small language is not lost.
    """
    passes = []
    while count:
        parts, left = [], min(count, sum(sizes))
        count -= left
        for place, dataset in enumerate(np.argsort(sizes, kind="stable")):
            taken = min(sizes[dataset], left // (len(sizes) - place))
            left -= taken
            parts.append(np.stack([np.full(taken, dataset), random.permutation(sizes[dataset])[:taken]], 1))
        passes.append(random.permutation(np.concatenate(parts)))
    return np.concatenate(passes)
