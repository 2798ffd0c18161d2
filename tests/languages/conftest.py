import pytest


@pytest.fixture(autouse=True)
def _no_user_file(monkeypatch):
    monkeypatch.delenv("TOKEXT_LANGUAGES", raising=False)
