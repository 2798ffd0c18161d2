import pytest
from huggingface_hub import constants

from tests.train.helpers import train, write_extended


@pytest.fixture(scope="package", autouse=True)
def _own_replay_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path_factory.mktemp("assets")))
        yield


@pytest.fixture(scope="package")
def checkpoint(tmp_path_factory):
    return write_extended(tmp_path_factory.mktemp("extended"), num_hidden_layers=5)


@pytest.fixture(scope="package")
def trained(checkpoint, tmp_path_factory):
    return train(checkpoint, tmp_path_factory.mktemp("trained") / "model")
