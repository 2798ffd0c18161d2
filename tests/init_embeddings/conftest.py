from functools import cache

import pytest

from tests.init_embeddings.helpers import extend_base
from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer
from tokext import InitEmbeddingsConfig, TokextError, init_embeddings


@pytest.fixture(scope="session")
def tokenizers(tmp_path_factory):
    """Maps a method and a style to an extended tokenizer's folder, and `None` to its base's."""

    @cache
    def folder(method, style):
        root = tmp_path_factory.mktemp(f"{style}-{method}")
        return extend_base(folder(None, style), method, root) if method else write_tokenizer(root, style)

    # Its special tokens come last, so `replace` moves them.
    return lambda method=None, style="specials_last": folder(method, style)


@pytest.fixture
def model(tmp_path, tokenizers):
    return lambda *arguments, **settings: write_model(tmp_path / "base", tokenizers(), *arguments, **settings)


@pytest.fixture
def init(tmp_path, tokenizers):
    def run(base, extension="add", **keys):
        folder = tokenizers(extension) if isinstance(extension, str) else extension
        keys = {"base_model": base, "extended_tokenizer": folder, "output_dir": tmp_path / "out", **keys}
        return init_embeddings(InitEmbeddingsConfig.parse(keys))

    return run


@pytest.fixture
def refused(tmp_path, init):
    """Runs the stage, expects the named error, and checks that nothing was written."""

    def run(name, *arguments, **keys):
        before = sorted(tmp_path.rglob("*"))
        with pytest.raises(TokextError) as caught:
            init(*arguments, **keys)
        assert caught.value.name == name, caught.value
        assert sorted(tmp_path.rglob("*")) == before
        return str(caught.value)

    return run
