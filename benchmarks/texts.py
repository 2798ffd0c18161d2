"""The benchmark's text: reading it plainly, and growing it."""

import gzip
import json
import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path


def read_texts(path: str | Path) -> Iterator[str]:
    """The documents of a `.jsonl`, a `.jsonl.gz` or a folder of those, or the lines of a text file."""
    if Path(path).is_dir():
        yield from (text for file in sorted(Path(path).iterdir()) for text in read_texts(file))
    elif str(path).endswith((".jsonl", ".jsonl.gz")):
        with gzip.open(path) if str(path).endswith(".gz") else Path(path).open("rb") as records:
            yield from (json.loads(record)["text"] for record in records)
    else:
        yield from filter(str.strip, Path(path).read_text(encoding="utf-8").split("\n"))


def write_respelled(source: Path, target: Path, seed: int) -> None:
    """A copy of `source` in which one word in forty gains another's last three letters, so that copies differ."""
    rng = random.Random(seed)
    with target.open("w", encoding="utf-8") as output:
        for words in (text.split(" ") for text in read_texts(source)):
            for at in rng.sample(range(len(words)), len(words) // 40):
                words[at] += rng.choice(words)[-3:]
            print(json.dumps({"text": " ".join(words)}, ensure_ascii=False), file=output)


def write_larger(source: Path, target: Path, copies: int) -> tuple[int, int, float]:
    """Write `source` `copies` times over. Returns the distinct words before and after, and Heaps' exponent.

    Plain copies would add no distinct word, and so no work for a tool that counts words first. By Heaps' law, n times
    the text has n^β times the distinct words. Each further copy respells enough of its rarest words to keep to that.
    """
    rng = random.Random(0)
    documents = [text.split(" ") for text in read_texts(source)]
    counts = Counter(word for words in documents for word in words)
    half = rng.sample(documents, len(documents) // 2)
    growth = counts.total() / sum(map(len, half))
    exponent = math.log(len(counts) / len({word for words in half for word in words}), growth)
    rarest_first = sorted((word for word in counts if len(word) > 1), key=lambda word: (counts[word], rng.random()))
    seen = set(counts)
    with gzip.open(target, "wb", compresslevel=1) as output:
        for copy in range(1, copies + 1):
            missing = round(len(counts) * copy**exponent) - len(seen)
            spellings = {word: _coin(word, rarest_first, seen, rng) for word in rarest_first[:missing]}
            for words in documents:
                record = {"text": " ".join(map(spellings.get, words, words))}
                output.write(json.dumps(record, ensure_ascii=False).encode() + b"\n")
    return len(counts), len(seen), exponent


def _coin(word: str, donors: Sequence[str], seen: set[str], rng: random.Random) -> str:
    """A word not seen before: the first half of `word`, and the second half of another."""
    while word in seen:
        donor = rng.choice(donors)
        word = word[: (len(word) + 1) // 2] + donor[len(donor) // 2 :]
    seen.add(word)
    return word
