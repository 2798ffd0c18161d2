import pytest

from tests.extend.helpers import run_extend, sample, write_jsonl
from tokext.corpus import chunks, words


@pytest.mark.parametrize(
    ("style", "keys"), [("specials_first", {"multiword_fraction": 0.3}), ("metaspace", {"method": "replace"})]
)
def test_any_number_of_workers_writes_the_same_files(bases, tmp_path, monkeypatch, style, keys):
    (corpus := tmp_path / "corpus").mkdir()
    for part in range(4):
        write_jsonl(corpus / f"{part}.jsonl", [*sample("hindi")[part::4], "\u0958लम " * part + "क" * 2500])

    def written(workers):
        result = run_extend(bases[style], tmp_path, corpus={"path": str(corpus)}, workers=workers, **keys)
        return (result.path / "tokenizer.json").read_bytes(), result.summary | {"timings_sec": None}

    alone = written(1)
    monkeypatch.setattr(chunks, "_TASK_CHARS", 500)
    monkeypatch.setattr(words, "_TASK_WORDS", 100)
    assert written(3) == alone
