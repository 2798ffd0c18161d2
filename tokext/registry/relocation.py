"""Making a SQLite store that was moved or copied use the files that came with it.

MLflow records absolute paths, so a moved store would lose its files, and a copy would write to the original's.
"""

from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.utils.file_utils import local_file_uri_to_path
from sqlalchemy import NullPool, create_engine, text

ARTIFACTS = "mlartifacts"
"""The folder beside the database in which tokext's experiments keep their files."""

_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def former_locations(client: MlflowClient, database: Path) -> set[str]:
    """The artifact folders, as URIs, that experiments still name from when `database` was somewhere else."""
    found = set()
    for experiment in client.search_experiments(ViewType.ALL):
        uri = experiment.artifact_location
        if not (uri.startswith("file:") and uri.endswith(f"/{ARTIFACTS}")):
            continue
        before = Path(local_file_uri_to_path(uri)).parent
        if before == database.parent:
            continue
        # An experiment that was given some other folder on purpose keeps it.
        runs = client.search_runs([experiment.experiment_id], run_view_type=ViewType.ALL)
        files_came_along = any((database.parent / ARTIFACTS / run.info.run_id).exists() for run in runs)
        is_copy = (before / database.name).exists()
        has_results = any(run.info.status == "FINISHED" for run in runs)
        left_nothing = not before.exists() and not has_results
        if files_came_along or is_copy or left_nothing:
            found.add(uri)
    return found


def relocate(store_uri: str, before: str, after: str) -> None:
    """Replace an artifact folder's URI in every path of the store, in one transaction. MLflow has no call for it."""
    values = {"before": before, "after": after, "length": len(before)}
    with create_engine(store_uri, poolclass=NullPool).begin() as connection:
        for table, column in _PATH_COLUMNS:
            is_inside = f"substr({column} || '/', 1, :length + 1) = :before || '/'"
            statement = f"UPDATE {table} SET {column} = :after || substr({column}, :length + 1) WHERE {is_inside}"
            connection.execute(text(statement), values)
