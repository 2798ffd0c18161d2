"""The generation settings that spell text as ids, rewritten for an extended vocabulary.

A ban on the base's tokens `a b` no longer bans their text once a new token stands for `a b`, `x a b` or `x a`. So each
new token is expanded into its pieces, and a setting gains every run of tokens whose expansion holds one of its entries.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from tokext.errors import TokextError
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.comparison import encode

Ids = tuple[int, ...]
# An entry of several tokens has as many runs as tokens that end like its start, times those that start like its end.
_MAX_RUNS = 10_000


class NoSpellingError(Exception):
    """An entry whose text can't be given the same treatment in the extended vocabulary. Its message says why."""


@dataclass(frozen=True)
class Respeller:
    """Finds how the extended tokenizer spells what a run of the base's ids spelled."""

    base: Bpe
    extended: Bpe
    survivors: Mapping[int, int]
    """Old id to new id."""

    def text(self, entry: list[int]) -> bytes:
        """The text of a run of the base's ids."""
        return b"".join(map(self.base.token_bytes, entry))

    def usual(self, entry: list[int]) -> Ids | None:
        """The extended tokenizer's own ids for the entry's text, if the entry is the base's own ids for it."""
        text = self.text(entry).decode(errors="replace")
        if encode(self.base.backend, [text]) == [entry]:
            return tuple(encode(self.extended.backend, [text])[0])
        return None

    def renumbered(self, entry: list[int]) -> Ids:
        """The same tokens under their new ids."""
        if not all(id_ in self.survivors for id_ in entry):
            raise NoSpellingError(f"a token of {self._quoted(entry)} was removed")
        return tuple(self.survivors[id_] for id_ in entry)

    def runs(self, entry: list[int]) -> list[Ids]:
        """Each shortest run of extended ids that holds the entry, once for each place at which it does."""
        runs = [self.renumbered(entry)]
        found: Iterator[Ids] = self._runs(tuple(entry), at_start=False)
        if len(entry) > 1:
            found = islice(found, _MAX_RUNS + 1)
        runs += [run for run in found if run != runs[0]]
        if len(entry) > 1 and len(runs) > _MAX_RUNS:
            raise NoSpellingError(f"the new tokens can spell {self._quoted(entry)} in over {_MAX_RUNS:,} ways")
        # An edited pattern or a literal token can cut the text where the base didn't.
        usual = self.usual(entry)
        if usual and usual not in runs:
            runs.append(usual)
        return runs

    def tokens(self, id_: int, *, at_start: bool = False) -> list[int]:
        """The token and each new one that holds it, or that starts with it."""
        holders = [new for new, _, place in self._places.get(id_, ()) if place == 0 or not at_start]
        return [*self.renumbered([id_]), *holders]

    def new_stops(self, stop_ids: list[int]) -> list[int]:
        """The new tokens that hold an ordinary token at which generation stops, such as a line break."""
        ordinary = [id_ for id_ in stop_ids if id_ not in self.base.added]
        return sorted({new for id_ in ordinary for new, _, _ in self._places.get(id_, ())})

    def _runs(self, entry: Ids, at_start: bool) -> Iterator[Ids]:
        """The runs of extended ids whose pieces hold `entry`; with `at_start`, only those that start with it."""
        if not entry:
            yield ()
            return
        old = (self.survivors[entry[0]], entry[:1], 0)
        for token, pieces, place in [old, *self._places.get(entry[0], ())]:
            shared = pieces[place : place + len(entry)]
            if shared == entry[: len(shared)] and (place == 0 or not at_start):
                for rest in self._runs(entry[len(shared) :], at_start=True):
                    yield (token, *rest)

    @cached_property
    def _places(self) -> dict[int, list[tuple[int, Ids, int]]]:
        """By base id, each new token that has it as a piece, with all its pieces and the place among them."""
        old = set(self.survivors.values())
        new_ids = [id_ for id_ in range(len(self.extended)) if id_ not in old and not self.extended.is_special(id_)]
        splits = self.base.pieces([self.extended.token_bytes(id_) for id_ in new_ids])
        places = defaultdict(list)
        for new, pieces in zip(new_ids, splits, strict=True):
            for place, piece in enumerate(pieces):
                places[piece].append((new, tuple(pieces), place))
        return places

    def _quoted(self, entry: list[int]) -> str:
        return f"{entry} ({self.text(entry).decode(errors='backslashreplace')!r})"


def respelled(key: str, value: list[Any], file: str, respeller: Respeller) -> list[Any]:
    """The value of one of `TEXT_SETTINGS` that treats all text as `value` did. Raises `setting_not_carried`."""
    try:
        return TEXT_SETTINGS[key](value, respeller)
    except NoSpellingError as error:
        raise TokextError(
            "setting_not_carried",
            f"`{key}` in {file} would stop working, since {error}",
            "Take the entry out of a copy of the base, and add the new tokenizer's ids for its text to the result.",
        ) from None


def _exists(entry: list[int], respeller: Respeller) -> bool:
    """Whether each id names a token of the base. An entry that matched no text must not start to match a new token."""
    return bool(entry) and all(0 <= id_ < len(respeller.base) for id_ in entry)


def _suppressed(ids: list[int], respeller: Respeller, at_start: bool = False) -> list[int]:
    groups = [respeller.tokens(id_, at_start=at_start) for id_ in ids if _exists([id_], respeller)]
    return list(dict.fromkeys(id_ for group in groups for id_ in group))


def _suppressed_at_start(ids: list[int], respeller: Respeller) -> list[int]:
    return _suppressed(ids, respeller, at_start=True)


def _banned(entries: list[list[int]], respeller: Respeller) -> list[list[int]]:
    runs = [run for entry in entries if _exists(entry, respeller) for run in respeller.runs(entry)]
    return [list(run) for run in dict.fromkeys(runs)]


def _biased(entries: list[Any], respeller: Respeller) -> list[Any]:
    """The new `sequence_bias`. A token that holds several entries gets the sum of their biases, as its pieces did."""
    biases: dict[Ids, float] = defaultdict(float)
    for entry, bias in {tuple(entry): bias for entry, bias in entries}.items():
        if _exists(list(entry), respeller):
            for run in respeller.runs(list(entry)):
                biases[run] += bias
    return [[list(run), bias] for run, bias in biases.items()]


def _forced(entry: list[Any], respeller: Respeller) -> list[Any]:
    """Forced words, nested to any depth, each as the extended tokenizer spells it."""
    if not entry or isinstance(entry[0], list):
        return [_forced(inner, respeller) for inner in entry]
    if not _exists(entry, respeller):
        raise NoSpellingError(f"{entry} has an id that names no token")
    return list(respeller.usual(entry) or respeller.renumbered(entry))


TEXT_SETTINGS: dict[str, Callable[[list[Any], Respeller], list[Any]]] = {
    "suppress_tokens": _suppressed,
    "begin_suppress_tokens": _suppressed_at_start,
    "bad_words_ids": _banned,
    "sequence_bias": _biased,
    "force_words_ids": _forced,
}
"""The settings that spell text, each with the function that rewrites its value."""
