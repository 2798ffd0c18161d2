import pytest

from tokext.artifacts import CleanReport, StoredCheckpoint
from tokext.report.terminal import describe_cleaning


@pytest.mark.parametrize(
    ("deleted", "fate", "total"),
    [
        (False, "would be deleted", "Nothing was deleted. `delete=true` would free 60.00 GB."),
        (True, "GB  deleted", "Freed 60.00 GB."),
    ],
)
def test_the_table_tells_a_dry_run_from_a_deletion(deleted, fate, total):
    checkpoints = [
        StoredCheckpoint(kind="version", name=name, location="s3://b", size_bytes=60 * 10**9, kept_because=why)
        for name, why in (("models:/m/1", None), ("models:/m/2", "has the alias ready"))
    ]
    report = CleanReport(deleted=deleted, freed_bytes=60 * 10**9, checkpoints=checkpoints)
    first, second, _, last = describe_cleaning(report).splitlines()
    assert first.endswith(fate) and second.endswith("kept: has the alias ready") and last == total
