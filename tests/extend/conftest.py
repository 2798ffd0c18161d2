import pytest

from tests.tiny_tokenizers import STYLES, write_tokenizer


@pytest.fixture(scope="session")
def bases(tmp_path_factory):
    return {style: write_tokenizer(tmp_path_factory.mktemp(style), style) for style in STYLES}
