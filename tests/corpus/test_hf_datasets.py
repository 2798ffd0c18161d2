import json
import shutil

import datasets
import pytest

from tokext.config.corpus import CorpusConfig
from tokext.corpus.fingerprint import fingerprint
from tokext.errors import TokextError

TRAIN = [f"{shard}{index}" for shard in "abc" for index in range(4)]


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


@pytest.fixture
def folder(write):
    def rows(texts):
        return "".join(json.dumps({"text": text, "meta": {"title": f"on {text}"}}) + "\n" for text in texts)

    for index in range(3):
        write(f"set/train-{index}.jsonl", rows([*TRAIN[4 * index : 4 * index + 4], None]))
    return write("set/test.jsonl", rows(["held"])).parent


def digest(**keys):
    return fingerprint(CorpusConfig.parse(keys)).digest


@pytest.mark.parametrize("streaming", [True, False])
def test_a_dataset_folder(folder, corpus, refusal, streaming):
    keys = {"hf_dataset": folder, "streaming": streaming}
    source = corpus(**keys)
    assert (list(source), source.stats["null"], source.label) == (TRAIN, 3, f"{folder}/train")
    assert list(corpus(**keys, hf_split="test", text_field="meta.title")) == ["on held"]
    assert sorted([*corpus(**keys, samples=5), *corpus(**keys, skip_docs=5)]) == TRAIN
    assert "no text in `body`. Its columns: text, meta" in refusal(**keys, text_field="body")
    assert "dev" in refusal(**keys, hf_split="dev").partition("unreadable_corpus")[2]


def test_a_streamed_sample_is_spread_over_the_files(folder, corpus):
    assert list(corpus(hf_dataset=folder, samples=4)) == ["a0", "a1", "b0", "c0"]
    assert list(corpus(hf_dataset=folder, samples=4, diversify=False)) == TRAIN[:4]


def test_a_saved_dataset(tmp_path, corpus):
    for name, texts in {"one": ["a", "b"], "two": ["a", "c"]}.items():
        datasets.DatasetDict(train=datasets.Dataset.from_dict({"text": texts})).save_to_disk(tmp_path / name)
    assert list(corpus(hf_dataset=tmp_path / "one")) == list(corpus(hf_dataset=tmp_path / "one/train")) == ["a", "b"]
    assert digest(hf_dataset=tmp_path / "one") != digest(hf_dataset=tmp_path / "two")


@pytest.mark.parametrize(
    "keys",
    [
        {"hf_dataset": "set"},
        {"hf_dataset": "json", "hf_data_files": "set/train-*.jsonl"},
        {"hf_dataset": "json", "hf_data_dir": "set"},
        {"hf_dataset": "json", "hf_data_dir": "set", "hf_data_files": ["train-[01].jsonl", "train-2.jsonl"]},
    ],
)
def test_local_sources_are_pinned_and_hashed_by_content(folder, corpus, monkeypatch, tmp_path, keys):
    shutil.copytree(folder, tmp_path / "copy/set")
    monkeypatch.chdir(tmp_path)
    original = fingerprint(CorpusConfig.parse(keys))
    monkeypatch.chdir(tmp_path / "copy")
    assert digest(**keys) == original.digest
    (tmp_path / "copy/set/train-1.jsonl").write_text('{"text": "new"}\n')
    assert digest(**keys) != original.digest
    assert list(corpus(**original.pinned.as_configured())) == TRAIN


@pytest.mark.parametrize(
    "keys", [{"hf_dataset": "./nope"}, {"hf_dataset": "json"}, {"hf_dataset": "json", "hf_data_files": "nope/*.jsonl"}]
)
def test_a_missing_local_source_fails_at_once(corpus, keys):
    with pytest.raises(TokextError, match=r"^missing_data_file"):
        corpus(**keys)


@pytest.mark.parametrize("streaming", [True, False])
def test_a_broken_file_is_a_named_error(write, refusal, streaming):
    path = write("a.jsonl", '{"text": "a"}\n{"text": \n')
    assert refusal(hf_dataset="json", hf_data_files=path, streaming=streaming).startswith("unreadable_corpus")
