"""The fastest peer of `tokenize`. It takes only the split patterns that it knows."""

from pathlib import Path

import awkward
import gigatoken

from benchmarks.jobs import Work


def write_ids(tokenizer: str, corpus: str, output: str) -> Work:
    """All ids of a folder of JSON Lines end to end, in 32 bits."""

    def work() -> None:
        backend = gigatoken.Tokenizer(f"{tokenizer}/tokenizer.json")
        with Path(output).open("wb") as file:
            for shard in sorted(Path(corpus).iterdir()):
                ids = backend.encode_files(gigatoken.JsonlFileSource([str(shard)], field="text"))
                awkward.to_numpy(awkward.flatten(ids)).tofile(file)

    return work
