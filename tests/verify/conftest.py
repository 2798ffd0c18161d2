import shutil
from functools import cache
from pathlib import Path

import pytest

import tokext
from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer
from tokext import ExtendConfig, InitEmbeddingsConfig, extend, init_embeddings

HINDI = Path(tokext.__file__).parent / "samples" / "hindi.txt"


class Builds:
    """Real outputs of the other stages, each made once. `specials_last` is the style whose special ids move."""

    def __init__(self, new_folder):
        self._new_folder = new_folder
        self._cached = cache(lambda make, *arguments, **keys: make(*arguments, **keys))

    def base(self, style="specials_last"):
        return self._cached(self._base, style)

    def tokenizer(self, method="add", style="specials_last", **keys):
        return self._cached(self.extend, self.base(style), method, **keys)

    def model(self, architecture="llama", style="specials_last", **settings):
        return self._cached(self._model, architecture, style, **settings)

    def checkpoint(self, model, method="add", **keys):
        return self._cached(self.init, model, self._cached(self.extend, model, method), **keys)

    def extend(self, base, method, **keys):
        keys = {"language": "hindi", "extension_size": 60, "corpus": {"path": HINDI}, **keys}
        return extend(
            ExtendConfig.parse({"model_id": base, "method": method, "output_dir": self._new_folder(), **keys})
        ).path

    def init(self, model, tokenizer, **keys):
        folders = {"base_model": model, "extended_tokenizer": tokenizer, "output_dir": self._new_folder() / "out"}
        return init_embeddings(InitEmbeddingsConfig.parse(folders | keys)).path

    def _base(self, style):
        return write_tokenizer(self._new_folder(), style)

    def _model(self, architecture, style, **settings):
        return write_model(self._new_folder(), self.base(style), architecture, **settings)


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    return Builds(lambda: tmp_path_factory.mktemp("verify"))


@pytest.fixture
def copy(tmp_path_factory):
    """A copy of a folder, to plant a fault in."""
    return lambda folder: shutil.copytree(folder, tmp_path_factory.mktemp("copy") / "folder")
