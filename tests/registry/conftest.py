"""A real MLflow store with the stored miniature checkpoints in it, and no ZenML."""

import shutil
import uuid

import pytest
from mlflow import MlflowClient
from tokenizers import Tokenizer

from tests.decision.measurements import eval_set, measured
from tests.golden.stored import V1
from tokext.registry.comparison import Contender
from tokext.registry.texts import EvaluationText, store_texts
from tokext.registry.versions import register
from tokext.storage.digests import folder_digest


def keep_texts(store, version, texts):
    (text,) = texts.values()
    store_texts(
        store, version, eval_set({"target": text.language}, target=text.documents), measured({"target": [text.tokens]})
    )


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry") / "50% #1"
    folder.mkdir()
    client = MlflowClient(*[f"sqlite:///{folder}/mlflow.db"] * 2)
    client.create_experiment("tokext", (folder / "mlartifacts").as_uri())
    return client


@pytest.fixture
def add_version(store, tmp_path, monkeypatch):
    """Registers a stored checkpoint, under a name of the test's own unless it is given one."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.tracking_uri)
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))

    own_name = f"model-{uuid.uuid4().hex}"

    def add(checkpoint, name=own_name, *, text=None, language="hindi", stores_text=True):
        folder = shutil.copytree(V1 / checkpoint, tmp_path / uuid.uuid4().hex)  # the version links to its weights
        documents = text or (V1 / "hindi.txt").read_text("utf-8").splitlines()[:4]
        run = store.create_run(store.get_experiment_by_name("tokext").experiment_id).info.run_id
        version, _ = register(store, name, run, folder_digest(folder), lambda: folder, {})
        encoded = Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(documents, add_special_tokens=False)
        texts = {"target": EvaluationText(language, documents, sum(map(len, encoded)))}
        if stores_text:
            keep_texts(store, version, texts)
        return Contender(store, store.get_model_version(name, version.version), texts)

    return add
