import gzip
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.file_server import serving
from tokext import TokextError
from tokext.storage.download import RemoteFile

DATA = random.Random(0).randbytes(10_000_000)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    with serving(DATA) as server:
        yield server


@pytest.fixture
def target(tmp_path):
    return tmp_path / "cache" / "file.bin"


def download(server, target):
    RemoteFile.at(f"{server.url}/file?signature=hunter2").save(target, lambda _: None)
    assert {path.name for path in target.parent.iterdir()} - {".file.bin.lock"} == {"file.bin"}
    return target.read_bytes()


def interrupt(server, target):
    """Returns how many bytes were kept."""
    server.hangs_up_after = 1_500_000
    with pytest.raises(TokextError, match=r"^download_failed") as caught:
        download(server, target)
    assert not target.exists()
    assert "hunter2" not in str(caught.value)
    server.hangs_up_after, server.requests = None, []
    return sum(path.stat().st_size for path in target.parent.glob(".*.part"))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_later_run_resumes(server, target, pack):
    server.body = pack(DATA)
    kept = interrupt(server, target)
    assert download(server, target) == DATA
    assert max(start for _, start in server.requests) == kept > 1_500_000


def test_one_run_outlasts_a_few_breaks(server, target):
    server.hangs_up_after = 4_000_000
    assert download(server, target) == DATA


@pytest.mark.parametrize("quirk", ["has_ranges", "has_etag", None])
def test_it_starts_again_where_resuming_could_mix_two_files(server, target, quirk):
    if quirk:
        setattr(server, quirk, False)
    assert interrupt(server, target) > 0
    if quirk != "has_ranges":
        server.body = DATA[::-1]
    assert download(server, target) == server.body


def test_a_file_that_changes_between_requests_is_refused(server, target):
    remote = RemoteFile.at(server.url)
    server.body = DATA[::-1]
    with pytest.raises(TokextError, match=r"^download_failed.*changed"):
        remote.save(target, lambda _: None)
    assert not target.exists()


def test_damaged_data_is_not_kept(server, target):
    server.body = gzip.compress(DATA)[:-100]
    with pytest.raises(TokextError, match=r"^download_failed.*damaged"):
        download(server, target)
    assert {path.name for path in target.parent.glob("*")} <= {".file.bin.lock"}


def test_concurrent_runs_download_once(server, target):
    remote = RemoteFile.at(server.url)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: remote.save(target, lambda _: None), range(3)))
    assert (target.read_bytes(), len(server.requests)) == (DATA, 2)


def test_an_http_error_is_named(server, target):
    server.status = 404
    with pytest.raises(TokextError, match=r"^download_failed.*/file \(HTTP 404\)"):
        download(server, target)


@pytest.mark.parametrize(("path", "sent"), [("/a?sig=x%2Fy%3D%2B", "/a?sig=x%2Fy%3D%2B"), ("/a b", "/a%20b")])
def test_a_signature_is_sent_as_written(server, target, path, sent):
    RemoteFile.at(server.url + path).save(target, lambda _: None)
    assert {path for path, _ in server.requests} == {sent}
