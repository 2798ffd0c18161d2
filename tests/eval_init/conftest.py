import json

import pytest

from tests.eval_init.oracles import TEXTS
from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer
from tokext import EvalInitConfig, eval_init


@pytest.fixture(scope="package")
def tokenizer(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("tokenizer"), "specials_first")


@pytest.fixture(scope="package")
def model(tmp_path_factory, tokenizer):
    # Large weights make the loss depend visibly on the context.
    return write_model(tmp_path_factory.mktemp("model"), tokenizer, initializer_range=0.3)


@pytest.fixture(scope="package")
def data_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "text.jsonl"
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    return str(path)


@pytest.fixture
def run(data_file):
    def run(*models, **keys):
        return eval_init(EvalInitConfig.parse({"models": models, "data_file": data_file, "device": "cpu", **keys}))

    return run


@pytest.fixture
def score(run):
    return lambda model, **keys: run(model, **keys).results[model.name]
