"""What every format shares: the text inside a record, the size limit, and errors that say where."""

import math
import reprlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tokext.errors import TokextError, did_you_mean, first_line
from tokext.storage.urls import redact

MAX_DOCUMENT_SIZE = 64 * 2**20
# Writers such as Spark leave out null fields, so one record without the field doesn't make it the wrong one.
_RECORDS_TO_FIND_FIELD = 1000
_ABSENT = object()

Tally = Counter[str]
# Reads one shard from its start, and counts in the tally what it drops or alters.
Shard = Callable[[Tally], Iterator[str]]


class Chat(str):
    """A conversation's turns joined by line breaks, which is its text, with the turns themselves for a template."""

    turns: list[dict[str, str]]

    @classmethod
    def of(cls, turns: list[dict[str, str]]) -> "Chat":
        """The chat of turns that each have a `role` and a `content`."""
        chat = cls("\n".join(turn["content"] for turn in turns))
        chat.turns = turns
        return chat


def opening(text: str, chars: int) -> str:
    """The first characters of a document. A chat stays one."""
    if not isinstance(text, Chat):
        return text[:chars]
    turns = []
    for turn in text.turns:
        if chars >= 0:
            turns.append(turn | {"content": turn["content"][:chars]})
        chars -= len(turn["content"]) + 1
    return Chat.of(turns)


def with_each_part(text: str, change: Callable[[str], str]) -> str:
    """A document after `change`, which a chat undergoes turn by turn."""
    if isinstance(text, Chat):
        return Chat.of([turn | {"content": change(turn["content"])} for turn in text.turns])
    return change(text)


def malformed(where: str, cause: str, remedy: str = "Mend the file there.") -> TokextError:
    """The error for a record that breaks its format's syntax."""
    return TokextError("malformed_corpus", f"{where}: {cause}", remedy)


def corrupt(name: str, error: Exception) -> TokextError:
    """The error for a compressed or binary file that its library can't read."""
    cause = f"{name} is cut short or damaged ({redact(first_line(error))})"
    return TokextError("corrupt_data_file", cause, "Copy or download it again, and check that its extension is right.")


def too_large(where: str) -> TokextError:
    """The error for a record over `MAX_DOCUMENT_SIZE` characters."""
    return TokextError(
        "document_too_large",
        f"{where}: a record is over {MAX_DOCUMENT_SIZE // 2**20} MiB",
        "Split it into documents, or close the quote that is open there.",
    )


def wrong_field(where: str, field: str, columns: Iterable[str]) -> TokextError:
    """The error for records without `field`, which lists the `columns` that they have."""
    names = list(dict.fromkeys(columns))
    listed = ", ".join(name[:60] for name in names[:50]) + (", …" if len(names) > 50 else "")
    other_case = [name for name in names if name.casefold() == field.casefold()]
    hint = f"Did you mean `{other_case[0]}`? " if other_case else did_you_mean(field, names)
    return TokextError(
        "wrong_text_field",
        f"{where} has no text in `{field}`. Its columns: {listed or '(none)'}",
        f"{hint}Set `text_field` to the column that holds the text.",
    )


def columns_for(field: str, columns: list[str], where: str) -> list[str]:
    """The columns of a table that `field` names or leads into. The others needn't be decoded."""
    used = [column for column in columns if f"{field}.".startswith(f"{column}.")]
    if used:
        return used
    raise wrong_field(where, field, columns)


def texts_in(
    records: Iterable[tuple[int, Any]], field: str, name: str, unit: str, tally: Tally, found: bool = False
) -> Iterator[str]:
    """The texts of numbered records; `unit` is what the numbers count in the shard called `name`.

    `found` says that an earlier record of the shard had the field.
    """
    columns: dict[str, None] = {}
    for number, record in records:
        value = record.get(field) if type(record) is dict else record
        if type(value) is not str:
            value = _lookup(record, field) if isinstance(record, dict | list) else record
            if value is _ABSENT or (isinstance(value, dict) and not found):
                tally["missing_field"] += 1
                if not found:
                    columns.update(dict.fromkeys(_columns(record)))
                    if tally["missing_field"] >= _RECORDS_TO_FIND_FIELD:
                        break
                continue
            value = _as_text(value, field, f"{name}, {unit} {number}")
        found = True
        if value is None:
            tally["null"] += 1
        elif len(value) > MAX_DOCUMENT_SIZE:
            raise too_large(f"{name}, {unit} {number}")
        else:
            yield value
    if tally["missing_field"] and not found:
        raise wrong_field(name, field, columns)


def _lookup(record: Any, field: str) -> Any:
    """The value at a dotted path. A key that has dots in its own name comes before a nested one."""
    if not isinstance(record, dict):
        return None if record is None else _ABSENT
    if field in record:
        return record[field]
    outer = max((key for key in record if field.startswith(f"{key}.")), key=len, default=None)
    if outer is None:
        return _ABSENT
    inner, rest = record[outer], field[len(outer) + 1 :]
    if not isinstance(inner, list):
        return _lookup(inner, rest)
    # A chat's turns, of which some, such as tool calls, may have no text.
    values = [_lookup(item, rest) for item in inner]
    found = [value for value in values if value is not _ABSENT]
    if inner and not found:
        return _ABSENT
    texts = [value for value in found if value is not None]
    if not all(isinstance(text, str) for text in texts):
        return texts
    spoken = [(item, value) for item, value in zip(inner, values, strict=True) if isinstance(value, str)]
    if all(isinstance(item.get("role"), str) for item, _ in spoken):
        return Chat.of([{"role": item["role"], "content": value} for item, value in spoken]) or None
    return "\n".join(texts) or None


def _columns(record: Any, depth: int = 4) -> Iterator[str]:
    for key, value in record.items() if isinstance(record, dict) else ():
        value = value[0] if isinstance(value, list) and value else value
        if isinstance(value, dict) and value and depth:
            yield from (f"{key}.{inner}" for inner in _columns(value, depth - 1))
        else:
            yield key


def _as_text(value: Any, field: str, where: str) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float) and math.isnan(value):  # how pandas spells null
        return None
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise TokextError("invalid_encoding", f"{where}: `{field}` is not UTF-8", "Store it as UTF-8.") from None
    raise TokextError(
        "non_text_value",
        f"{where}: found {type(value).__name__} {reprlib.repr(value)[:60]} where the text of `{field}` should be",
        "Mend the record, or set `text_field` to a column of strings.",
    )
