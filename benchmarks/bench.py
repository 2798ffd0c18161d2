"""The inputs of a run, and the measurements that several sections share."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.measure import Measurement, command

LANGUAGES = ("hindi", "vietnamese", "malayalam")
BUDGET = 30_000
MULTIWORD_FRACTION = 0.5


@dataclass(frozen=True)
class Bench:
    corpora: Path
    tokenizers: Path
    scratch: Path
    model: str
    bpb_lines: int
    repeats: int

    def train(self, language: str) -> Path:
        return self.corpora / language / "train.jsonl.gz"

    def extend(self, language: str, base: str = "tekken", corpus: Path | None = None, **keys: Any) -> Measurement:
        """Its result's `output` is the extended tokenizer's folder, until the same call is made again."""
        corpus = corpus or self.train(language)
        output = self.scratch / "-".join(map(str, ["extended", base, language, corpus.name, *keys.values()]))
        return self.run(
            "extend",
            corpus,
            model_id=self.tokenizers / base,
            language=language,
            extension_size=BUDGET,
            output_dir=output,
            **keys,
        )

    def evaluate(self, corpus: Path) -> Measurement:
        return self.run("evaluate", corpus, tokenizer=self.tokenizers / "tekken")

    def run(self, name: str, corpus: Path, **keys: Any) -> Measurement:
        """A command on the whole of a corpus."""
        _fill_numbas_cache(self.tokenizers / "tekken", self.scratch / "warm-up")
        return command(name, corpus__path=corpus, corpus__samples=0, **keys)


@cache
def _fill_numbas_cache(base: Path, output: Path) -> None:
    """As a user's first run does."""
    text = {"corpus__path": "sample:hindi"}
    command("extend", model_id=base, language="hindi", extension_size=100, output_dir=output, **text)
    command("tokenize", tokenizer=base, output_dir=output / "tokens", add_eos=False, **text)
