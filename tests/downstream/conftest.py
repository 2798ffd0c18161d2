import pytest

from tests.downstream.peers import install


@pytest.fixture(scope="session")
def peer():
    """Maps a name in peers.toml, or a name and a list of pinned packages, to an installed `Peer`."""
    return install
