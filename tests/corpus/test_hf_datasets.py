import gzip
import json
import shutil

import datasets
import pytest

from tokext.config.corpus import CorpusConfig
from tokext.config.eval_init import EvalInitConfig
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


@pytest.mark.parametrize("streaming", [True, False])
def test_a_sample_is_spread_over_the_files_and_skipped_however_they_are_fetched(folder, corpus, streaming):
    keys = {"hf_dataset": folder, "streaming": streaming}
    assert list(corpus(**keys, samples=4)) == ["a0", "a1", "b0", "c0"]
    assert list(corpus(**keys, samples=4, diversify=False)) == TRAIN[:4]
    assert sorted([*corpus(**keys, samples=4), *corpus(hf_dataset=folder, skip_docs=4)]) == TRAIN


CARD = """---
configs:
- config_name: verified
  data_files:
  - {split: hin, path: verified/hin/*.parquet}
  - {split: tam, path: verified/tam/*.parquet}
dataset_info:
- config_name: verified
  features:
  - {name: text, dtype: string}
  splits:
  - name: hin
  - name: tam
---
"""


@pytest.mark.parametrize("other_split_is_readable", [True, False])
def test_a_download_needs_no_sizes_on_the_card_and_no_other_split(write, corpus, other_split_is_readable):
    folder = write("set/README.md", CARD).parent
    for name, texts in {"hin/0": TRAIN[:6], "hin/1": TRAIN[6:], "tam/0": ["other"]}.items():
        datasets.Dataset.from_dict({"text": texts}).to_parquet(write(f"set/verified/{name}.parquet", ""))
    if not other_split_is_readable:
        write("set/verified/tam/0.parquet", "not Parquet")
    keys = {"hf_dataset": folder, "hf_name": "verified", "streaming": False}
    assert list(corpus(**keys, hf_split="hin")) == TRAIN
    assert list(corpus(**keys, hf_split="hin[:25%]")) == TRAIN[:3]


def test_a_download_is_read_without_its_server(server, corpus):
    for name in "ab":
        server.pages[f"/{name}.jsonl.gz"] = (gzip.compress(f'{{"text": "{name}"}}\n'.encode() * 2), {})
    source = corpus(hf_dataset="json", hf_data_files=[server.url + page for page in server.pages], streaming=False)
    assert list(source) == ["a", "a", "b", "b"]
    server.pages.clear()
    assert (list(source), source.stats["files"]) == (["a", "a", "b", "b"], 2)


def test_splits_may_be_joined(folder, corpus):
    for split in ("train+test", "all"):
        assert sorted(corpus(hf_dataset=folder, hf_split=split, streaming=False)) == [*TRAIN, "held"]


def test_a_saved_dataset_is_read_as_a_path(tmp_path, corpus, refusal):
    splits = {"train": TRAIN, "test": ["x", "y"]}
    saved = datasets.DatasetDict({name: datasets.Dataset.from_dict({"text": texts}) for name, texts in splits.items()})
    saved.save_to_disk(tmp_path, num_shards={"train": 3, "test": 1})
    datasets.load_from_disk(tmp_path / "train").map(lambda row: {"text": "leftover"})
    assert list(corpus(tmp_path)) == list(corpus(tmp_path / "train")) == TRAIN
    assert list(corpus(tmp_path, hf_split="test")) == ["x", "y"]
    assert digest(path=tmp_path) == digest(path=tmp_path / "train")
    assert refusal(tmp_path, hf_split="dev").startswith(f"missing_data_file: {tmp_path}/dev does not exist")
    [shard] = (tmp_path / "test").glob("*.arrow")
    shard.write_bytes(shard.read_bytes()[:-20])
    assert refusal(tmp_path, hf_split="test").startswith("corrupt_data_file")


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


@pytest.mark.parametrize("source", ["files", "streamed", "downloaded"])
def test_skip_docs_in_eval_init_holds_out_what_samples_trains_on(write, corpus, source):
    texts = [f"doc {index:03}" for index in range(300)]
    for shard in range(3):
        rows = [json.dumps({"text": text}) for text in texts[100 * shard : 100 * shard + 100]]
        folder = write(f"set/train-{shard}.jsonl", "\n".join(rows)).parent
    if source == "files":
        training, scoring = {"path": folder / "train-*"}, {"data_file": folder / "train-*"}
    else:
        training, scoring = {"hf_dataset": folder, "streaming": source == "streamed"}, {"hf_dataset": folder}
    scored = EvalInitConfig.parse({"models": ["a"], "skip_docs": 5, **scoring}).corpus_block()
    assert sorted([*corpus(**training, samples=5), *corpus(**scored.as_configured())]) == texts
