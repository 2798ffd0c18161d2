import pytest
from transformers import AutoTokenizer

from tests.tiny_tokenizers import write_tokenizer
from tests.tokenize.helpers import TEXTS, allow_small_shards, write_corpus


@pytest.fixture(scope="module", autouse=True)
def small_shards():
    with pytest.MonkeyPatch.context() as patch:
        allow_small_shards(patch)
        yield


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("base"), "specials_last")


@pytest.fixture(scope="session")
def tokenizer(base):
    return AutoTokenizer.from_pretrained(base)


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "corpus", [TEXTS[:10], TEXTS[10:40], TEXTS[40:]])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
