import gzip

import pytest

TEXT = b'{"text": "a river"}\n'


@pytest.mark.parametrize("other", ["a.jsonl", "a.jsonl.gzip"])
def test_a_file_beside_its_compressed_twin_is_refused(write, tmp_path, corpus, refusal, other):
    write("a.jsonl.gz", gzip.compress(TEXT))
    write(other, TEXT)
    assert refusal(tmp_path).startswith("duplicate_data_files")
    assert list(corpus(tmp_path, glob="*.gz")) == ["a river"]


def test_twins_among_a_datasets_files_are_refused(write, tmp_path, refusal):
    write("a.jsonl.gz", gzip.compress(TEXT))
    write("a.jsonl", TEXT)
    assert refusal(hf_dataset="json", hf_data_files=f"{tmp_path}/a.*").startswith("duplicate_data_files")
