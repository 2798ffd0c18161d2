"""A pytest plugin that spares the tests work which none of them judges: garbage collection, and syncing to disk."""

import gc
import sqlite3

import pytest
from sqlalchemy import Engine, event


@pytest.fixture(autouse=True, scope="module")
def _freeze_what_is_imported():
    """A full collection, which follows every use of a model, would otherwise walk all of torch, ZenML and MLflow."""
    gc.collect()
    gc.freeze()


@event.listens_for(Engine, "connect")
def _do_not_sync(connection, _):
    if isinstance(connection, sqlite3.Connection):
        connection.execute("PRAGMA synchronous=OFF")
