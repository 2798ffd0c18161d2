"""The inputs of a run, and the measurements that several sections share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.measure import Measurement, measure

LANGUAGES = ("hindi", "vietnamese", "malayalam")
BUDGET = 30_000
MULTIWORD_FRACTION = 0.5


@dataclass
class Bench:
    corpora: Path
    tokenizers: Path
    scratch: Path
    model: str
    bpb_lines: int
    _measured: dict[str, Measurement] = field(default_factory=dict)

    def train(self, language: str) -> Path:
        return self.corpora / language / "train.jsonl.gz"

    def extend(self, language: str, base: str = "tekken", corpus: Path | None = None, **keys: float) -> Measurement:
        """Its result is the extended tokenizer's folder."""
        output = self.scratch / f"tokext-{len(self._measured)}"
        corpus = corpus or self.train(language)
        arguments = {"base": self.tokenizers / base, "corpus": corpus, "language": language, "budget": BUDGET, **keys}
        return self._once("tokenizer_ours.extend", arguments, output=output)

    def evaluate(self, corpus: Path, job: str = "evaluate") -> Measurement:
        return self._once(f"tokenizer_ours.{job}", {"tokenizer": self.tokenizers / "tekken", "corpus": corpus})

    def _once(self, job: str, arguments: dict[str, Any], **more: Path) -> Measurement:
        if (key := f"{job} {arguments}") not in self._measured:
            if not self._measured:
                self._warm_up()
            self._measured[key] = measure(job, **arguments, **more)
        return self._measured[key]

    def _warm_up(self) -> None:
        measure(
            "tokenizer_ours.warm_up",
            base=self.tokenizers / "tekken",
            corpus=self.corpora / "hindi" / "heldout.jsonl.gz",
            output=self.scratch / "warm-up",
            language="hindi",
            multiword_fraction=MULTIWORD_FRACTION,
        )
