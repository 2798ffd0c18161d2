"""Miniature models for the tests that need CUDA. Each is held against the CPU, which has its own oracles."""

import socket

import pytest
import torch
from torch._subclasses.fake_tensor import is_fake

from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer
from tokext import ExtendConfig, extend


@pytest.fixture(scope="package", autouse=True)
def cuda():
    if not torch.cuda.is_available():
        pytest.skip("torch finds no CUDA device")


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    """Fails a test that looks up a host, even if the error is swallowed. transformers' defaults are in force."""
    hosts = []

    def refuse(host, *_, **__):
        hosts.append(host)
        raise socket.gaierror("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    monkeypatch.setenv("TOKEXT_REQUIRE_GPU", "1")
    yield hosts
    assert not hosts


@pytest.fixture
def devices():
    """The kinds of device on which linear layers have run."""
    seen = set()

    def note(module, inputs):
        if isinstance(module, torch.nn.Linear) and not is_fake(inputs[0]):  # the memory plan traces with fakes
            seen.add(inputs[0].device.type)

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        yield seen


@pytest.fixture(scope="package")
def tokenizer(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("tokenizer"), "specials_first")


@pytest.fixture(scope="package")
def extended(tmp_path_factory, tokenizer):
    keys = {"extension_size": 40, "language": "hindi", "corpus": {"path": "sample:hindi", "samples": 20}}
    return extend(ExtendConfig.parse({"model_id": tokenizer, "output_dir": tmp_path_factory.mktemp("x"), **keys})).path


@pytest.fixture(scope="package", params=["llama", "nemotron_h"])
def model(request, tmp_path_factory, tokenizer):
    return write_model(tmp_path_factory.mktemp(request.param), tokenizer, request.param, initializer_range=0.3)
