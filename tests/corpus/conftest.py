import pytest

from tokext.config.corpus import CorpusConfig
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def corpus():
    return lambda path=None, **keys: Corpus(CorpusConfig.parse({"path": path, **keys}))


@pytest.fixture
def refusal(corpus):
    """The message with which reading a corpus fails."""

    def refusal(path=None, **keys):
        with pytest.raises(TokextError) as caught:
            list(corpus(path, **keys))
        return str(caught.value)

    return refusal
