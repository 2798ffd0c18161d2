"""Telling URLs from paths, and keeping their credentials out of what is shown and stored."""

import re
from collections.abc import Mapping
from typing import Any

_SCHEME = r"(?<![\w+.-])(?P<scheme>[\w+.-]+)://"
# The second form is a password with a bare `/` or `?`, as AWS's keys have. A port and fsspec's `::` start none.
_USER_INFO = re.compile(_SCHEME + r"(?P<info>[^/?\s]*|[^/?\s:\[]*:(?!:|\d+[/?])[^@\s]*)@")
_QUERY = re.compile(_SCHEME + r"(?P<address>[^?\s'\"]*)\?(?P<query>[^\s'\"]*)")
_WEB_QUERY = re.compile(r"(https?://[^?\s]*)\?[^\s'\"]*")
_WEB = ("http", "https")
_WITHOUT_LOGIN = ("file", "git", "github")  # as in `github://org:repo@branch`
_WITH_ACCOUNTS = ("ftp", "sftp", "ssh", "smb", "hdfs", "webhdfs", "abfs", "postgres", "mysql", "mariadb", "mssql")
_SECRET_NAME = re.compile(
    r"[\w.-]*(password|passwd|passphrase|pwd|secret|token|signature|credentials?|(?<!ssl)key|jwt|hmac)"
    r"|([\w.-]*[_.-])?(sig|auth|authorization|pass|sas|odbc_connect)",
    re.IGNORECASE,
)
_IDENTIFIER_NAME = re.compile(r"id|.*(rev|revision|ref|commit|version|version_?id|path|file|name)", re.IGNORECASE)
_RANDOM_TEXT = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w%+/=~-]{20,}", re.ASCII)


def is_url(path: str) -> bool:
    """Whether `path` names a scheme, such as `s3://`."""
    return "://" in path


def is_model_uri(name: str) -> bool:
    """Whether `name` is a `models:/` URI, which names a version in the MLflow registry."""
    return name.startswith("models:")


def redact(text: str) -> str:
    """`text` as a name or a message: its URLs have no credentials, and its web links no query at all."""
    return _WEB_QUERY.sub(r"\1", _without_credentials(text))


def redact_values(data: Any) -> Any:
    """A copy of JSON-like data without credentials. A harmless query stays, since a stored URL may be read again."""
    if isinstance(data, Mapping):
        return {key: redact_values(value) for key, value in data.items()}
    if isinstance(data, list):
        return [redact_values(value) for value in data]
    return _without_credentials(data) if isinstance(data, str) else data


def has_credential(text: str) -> bool:
    """Whether a URL in `text` holds a password, a token or a signed query. A user's name is none."""
    for found in _USER_INFO.finditer(text):
        may_be_secret = ":" in found["info"] or _RANDOM_TEXT.fullmatch(found["info"])
        if may_be_secret and _without_password(found) != found[0]:
            return True
    return _QUERY.sub(_without_secret_query, text) != text


def _without_credentials(text: str) -> str:
    return _QUERY.sub(_without_secret_query, _USER_INFO.sub(_without_password, text))


def _without_password(found: re.Match[str]) -> str:
    """A URL's start, with the user only where that is part of the address. On the web it is often a token."""
    scheme = found["scheme"].lower()
    user, colon, _ = found["info"].partition(":")
    if scheme in _WITHOUT_LOGIN or not (colon or scheme in _WEB):
        return found[0]
    if user and scheme.startswith(_WITH_ACCOUNTS):
        return f"{found['scheme']}://{user}@"
    return f"{found['scheme']}://"


def _without_secret_query(found: re.Match[str]) -> str:
    """A URL without its secret parameters. A signed link loses them all, since the rest belong to the signature."""
    is_web = found["scheme"].lower() in _WEB
    parameters = found["query"].split("&")
    harmless = [each for each in parameters if not _is_secret(each, is_web)]
    if harmless == parameters:
        return found[0]
    address = f"{found['scheme']}://{found['address']}"
    if is_web or not harmless:
        return address
    return f"{address}?{'&'.join(harmless)}"


def _is_secret(parameter: str, is_web: bool) -> bool:
    """Whether `name=value` is a credential: by its name, or in a link by a value that looks random."""
    name, equals, value = parameter.partition("=")
    if equals and _SECRET_NAME.fullmatch(name):
        return True
    return is_web and bool(_RANDOM_TEXT.fullmatch(value or name)) and not _IDENTIFIER_NAME.fullmatch(name)
