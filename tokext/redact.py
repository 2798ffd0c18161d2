"""Keeping credentials out of what is shown and stored."""

import re

_USER_INFO = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(https?://[^?\s]*)\?\S*")


def redact(text: str) -> str:
    """`text` without the passwords and signed queries of its URLs."""
    return _QUERY.sub(r"\1", _USER_INFO.sub("", text))
