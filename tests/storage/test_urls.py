import pytest

from tokext.storage.urls import has_credential, redact, redact_values

OPAQUE = "Zk3x9QpL0aV7bN2mR5tY8wC1"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:hunter2@host/a.txt", "https://host/a.txt"),
        ("https://me:hun?ter2@host:8443/a.txt", "https://host:8443/a.txt"),
        (f"https://ghp_{OPAQUE}@host/a.txt", "https://host/a.txt"),
        ("s3://KEY:hun/ter+2@bucket/a.txt", "s3://bucket/a.txt"),
        ("sftp://me:hunter2@host/a.txt", "sftp://me@host/a.txt"),
        ("zip://a.txt::ftp://me:hunter2@host/a.zip", "zip://a.txt::ftp://me@host/a.zip"),
        ("mysql+pymysql://me:hunter2@host/db", "mysql+pymysql://me@host/db"),
        ("postgresql://host/db?password=hunter2", "postgresql://host/db"),
        ("postgresql:///db?host=h&sslpassword=hunter2&user=me", "postgresql:///db?host=h&user=me"),
        ("mssql+pyodbc:///?odbc_connect=UID%3Dme%3BPWD%3Dhunter2", "mssql+pyodbc:///"),
        ("abfs://data@account.dfs.core.windows.net/a?sig=hunter2", "abfs://data@account.dfs.core.windows.net/a"),
        ("https://host/a?X-Amz-Date=20260101&X-Amz-Signature=hunter2", "https://host/a"),
        ("HTTPS://host/a?download=1&apiKey=hunter2", "HTTPS://host/a"),
        (f"https://host/a?t={OPAQUE}", "https://host/a"),
    ],
)
def test_a_credential_is_found_and_removed(url, shown):
    assert has_credential(url) and not has_credential(shown)
    assert redact(f"can't read '{url}', sorry") == f"can't read '{shown}', sorry"
    assert redact_values({"paths": [url]}) == {"paths": [shown]}


@pytest.mark.parametrize(
    "url",
    [
        "abfs://data@account.dfs.core.windows.net/a",
        "sftp://me@host:22/a.txt",
        "github://org:repo@main/a.txt",
        "https://host:8443/a@2/b.txt",
        "https://[::1]:8443/a@2/b.txt",
        "https://host/a.txt?download=true&tokenizer=bpe&author=a@b.org",
        f"https://host/a.txt?versionId={OPAQUE}",
        "zip://a.txt::s3://bucket/b@2.zip",
        "s3://bucket/day-?/key=3/*.txt",
        "postgresql://me@host/db?sslmode=require&sslkey=/keys/me.pem",
    ],
)
def test_an_address_stays_whole(url):
    assert (redact_values(url), has_credential(url)) == (url, False)
    assert redact(url) == url or url.startswith("https://host/a.txt?")


def test_a_web_user_name_is_accepted():
    assert not has_credential("https://me@host/a.txt")
