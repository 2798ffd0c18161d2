import bz2
import codecs
import csv
import gzip
import io
import json
import lzma
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from tokext.corpus import records, text_formats

DOCS = ["नमस्ते दुनिया", 'Bác nói "chào"; rồi, đi', " a\u2028b\x85c\x0cd 🙂 ", "text"]
ROWS = [{"id": index, "text": text} for index, text in enumerate(DOCS)]


def jsonl(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows)


def table(rows, delimiter=","):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter, lineterminator="\n").writerows([rows[0], *map(dict.values, rows)])
    return stream.getvalue()


def parquet(rows):
    stream = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), stream, row_group_size=3)
    return stream.getvalue()


TEXTUAL = {
    "lines.jsonl": jsonl(ROWS, ensure_ascii=False),
    "escaped.json": jsonl(ROWS),
    "array.jsonl": json.dumps(ROWS, ensure_ascii=False),
    "indented.JSON": json.dumps(ROWS, ensure_ascii=False, indent=2),
    "objects.json": jsonl(ROWS, indent=2),
    "strings.json": json.dumps(DOCS),
    "plain.TXT": "\n".join(DOCS),
    "commas.csv": table(ROWS),
    "semicolons.csv": table(ROWS, ";"),
    "stated.csv": "sep=^\n" + table(ROWS, "^"),
    "titled.csv": "Export of May\n,\n" + table(ROWS),
    "capitals.csv": table(ROWS).replace("id,text", "ID,Text"),
    "column.csv": "text\n" + "\n".join(DOCS),
    "tabs.tsv": table(ROWS, "\t"),
}
SAVES = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n") + "\n\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
}
COMPRESSORS = {"gz": gzip.compress, "zst": zstandard.compress, "bz2": bz2.compress, "xz": lzma.compress}


@pytest.mark.parametrize("piece_chars", [7, text_formats._PIECE_CHARS])
@pytest.mark.parametrize("name", TEXTUAL)
def test_every_way_of_saving_gives_the_same_documents(write, corpus, monkeypatch, name, piece_chars):
    monkeypatch.setattr(text_formats, "_PIECE_CHARS", piece_chars)
    for save, encode in SAVES.items():
        assert list(corpus(write(name, encode(TEXTUAL[name])))) == DOCS, save


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_compression_follows_the_first_bytes_and_is_read_past_the_first_frame(write, corpus, refusal, suffix, name):
    data = parquet(ROWS) if "parquet" in name else jsonl(ROWS).encode()
    packed = COMPRESSORS[suffix](data[:20]) + COMPRESSORS[suffix](data[20:])
    assert list(corpus(write(f"{name}.{suffix.upper()}", packed))) == DOCS
    assert list(corpus(write(name, packed))) == list(corpus(write(f"{name}.{suffix}", data))) != []


def test_xz_streams_may_be_padded(write, corpus):
    assert list(corpus(write("a.txt.xz", lzma.compress(b"a\n") + bytes(4) + lzma.compress(b"b") + bytes(8)))) == [
        "a",
        "b",
    ]


def test_zstd_may_have_a_long_window(write, corpus):
    options = zstandard.ZstdCompressionParameters(window_log=31)
    packer = zstandard.ZstdCompressor(compression_params=options).compressobj()
    assert list(corpus(write("a.txt.zst", packer.compress(b"a") + packer.flush()))) == ["a"]


@pytest.mark.parametrize("position", [0, 14, -2])
@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_damaged_later_stream_is_refused(write, refusal, suffix, position):
    compress = zstandard.ZstdCompressor(write_checksum=True).compress if suffix == "zst" else COMPRESSORS[suffix]
    second = bytearray(compress(jsonl(ROWS).encode()))
    second[position] ^= 0xFF
    path = write(f"a.jsonl.{suffix}", compress(jsonl(ROWS).encode()) + second)
    assert refusal(path).startswith(f"corrupt_data_file: {path}")


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl.gz", "a.csv", "a.parquet", "a.arrow"])
def test_a_git_lfs_pointer_is_refused(write, refusal, name):
    path = write(name, f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 123\n")
    assert refusal(path.parent).startswith(f"corrupt_data_file: {path} is a Git LFS pointer")


@pytest.mark.parametrize("name", [name for name in TEXTUAL if "json" in name.lower()])
def test_json_in_a_text_file_is_refused(write, refusal, name):
    assert refusal(write("a.txt", TEXTUAL[name])).startswith("unknown_corpus_format")


@pytest.mark.parametrize("line", ["[1] A footnote", '["Hi", he said]', "{braces}", "[[Link]]", '{"quoted"} words'])
def test_text_that_starts_with_a_bracket_is_text(write, corpus, line):
    assert list(corpus(write("a.txt", line))) == [line]


@pytest.mark.parametrize("rows", [[["id", "a"], ["id", "b"]], [[1, "a"], [2, "b"]]])
def test_an_array_on_each_line_has_no_text_field(write, refusal, rows):
    assert refusal(write("a.jsonl", jsonl(rows)), samples=1).startswith("wrong_text_field")


def test_arrays_of_records_may_follow_each_other_and_hold_nan(write, corpus):
    assert list(corpus(write("a.json", jsonl([ROWS[:2], [{"text": float("nan")}, *ROWS[2:]]])))) == DOCS


@pytest.mark.parametrize(("name", "dump"), [("a.jsonl", jsonl), ("a.json", json.dumps), ("a.parquet", parquet)])
def test_a_dotted_path_joins_the_texts_of_a_list(write, corpus, refusal, name, dump):
    chats = [["Hi", None, "Hello"], [], [None], ["Bye"]]
    path = write(name, dump([{"messages": [{"turn": 1, "content": text} for text in chat]} for chat in chats]))
    source = corpus(path, text_field="messages.content")
    assert (list(source), source.stats["null"]) == (["Hi\nHello", "Bye"], 2)
    assert refusal(path, text_field="messages.turn").startswith("non_text_value")
    assert "Did you mean `messages.content`?" in refusal(
        write(name, dump([{"messages": [{"content": "a"}]}])), text_field="messages.contnt"
    )


def test_zstd_may_start_with_a_skippable_frame(write, corpus):
    assert list(corpus(write("a.txt.zst", b"\x50\x2a\x4d\x18\x01\0\0\0x" + zstandard.compress(b"a\nb")))) == ["a", "b"]


@pytest.mark.parametrize("suffix", [*COMPRESSORS, "parquet"])
def test_a_truncated_file_is_refused(write, refusal, suffix):
    data = parquet(ROWS) if suffix == "parquet" else COMPRESSORS[suffix](jsonl(ROWS).encode())
    path = write(f"a.jsonl.{suffix}", data[:-5])
    assert refusal(path).startswith(f"corrupt_data_file: {path} is cut short")


@pytest.mark.parametrize(("name", "dump"), [("a.jsonl", jsonl), ("a.json", json.dumps), ("a.parquet", parquet)])
def test_nested_fields_and_nulls(write, corpus, refusal, name, dump):
    path = write(name, dump([{"doc": {"body": text}, "a.b": "dotted"} for text in ["one", None, " ", "two"]]))
    nested = corpus(path, text_field="doc.body")
    assert list(nested) == ["one", "two"]
    assert (nested.stats["null"], nested.stats["blank"]) == (1, 1)
    assert list(corpus(path, text_field="a.b")) == ["dotted"] * 4
    for field in ("text", "doc", "doc.bod"):
        assert f"wrong_text_field: {path} has no text in `{field}`. Its columns: doc.body, a.b." in refusal(
            path, text_field=field
        )


def test_json_drops_and_repairs_are_counted(write, corpus):
    lines = ['{"id": 1}', '{"text": NaN}', "", r'{"text": "cut \ud83d"}', '\ufeff{"text": "raw\ttab"}', "null"]
    source = corpus(write("a.jsonl", "\n".join(lines)))
    assert list(source) == ["cut \ufffd", "raw\ttab"]
    counted = {key: count for key, count in source.stats.items() if count and "files" not in key}
    assert counted == {"docs": 2, "missing_field": 1, "null": 2, "blank": 1, "lone_surrogates": 1}


def test_a_wrong_field_is_refused_without_reading_the_whole_file(write, refusal):
    assert "Did you mean `Text`?" in refusal(write("a.jsonl", '{"Text": "a"}\n' * 2000 + "not JSON"))


def test_csv_cells_may_hold_line_breaks_and_be_huge(write, corpus):
    texts = ["two\nlines", "crlf\r\ninside", "long " * 100_000]
    assert list(corpus(write("a.csv", table([{"text": text, "n": 1} for text in texts])))) == texts


def test_csv_rows_that_are_not_data_are_counted(write, corpus):
    source = corpus(write("a.csv", "My title;;\nid;text;\n1;a;\n;;\nid;text;\n2;b\n"))
    assert list(source) == ["a", "b"]
    assert [source.stats[key] for key in ("title_rows", "blank", "repeated_headers")] == [1, 1, 1]


def test_the_keys_that_settle_an_ambiguous_file(write, corpus):
    assert list(corpus(write("a.tsv", 'id\ttext\n1\t"Hi" he said\n'), quoting=False)) == ['"Hi" he said']
    assert list(corpus(write("a.txt", "café".encode("cp1252")), encoding="cp1252")) == ["café"]
    assert list(corpus(write("b.txt", "क ख".encode("utf-16-le")), encoding="utf-16-le")) == ["क ख"]
    assert list(corpus(write("c.txt", '{"text": "a"}'), format="jsonl")) == ["a"]
    assert list(corpus(write("c.txt", '{"text": "a"}'), format="text")) == ['{"text": "a"}']
    assert list(corpus(write("train.hi", "a\n"), format="text")) == ["a"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b', "malformed_corpus: {}, line 3: not valid JSON (Unterminated"),
        ("a.json", '[\n{"text": "a"},\n{"text": b}\n]', "malformed_corpus: {}, line 3: not valid JSON"),
        ("a.json", '[\n{"text": "a"}\n', "malformed_corpus: {}, line 2: not valid JSON (Unterminated list"),
        ("a.jsonl", '{"text": "a"}\n{"text": 42}', "non_text_value: {}, line 2: found int 42"),
        ("a.json", '[{"text": "a"},\n{"text": ["b"]}]', "non_text_value: {}, line 2: found list"),
        ("a.parquet", parquet([{"text": 1}]), "non_text_value: {}, row 1: found int 1"),
        ("a.parquet", parquet([{"text": b"a"}, {"text": b"\xff"}]), "invalid_encoding: {}, row 2"),
        ("a.txt", b"a\r\nb\r\ncaf\xe9\r\n", "invalid_encoding: {}, line 3: the bytes are not valid UTF-8"),
        ("a.json", b'[\n"a",\n"caf\xe9"]', "invalid_encoding: {}, line 3"),
        ("a.txt", "a\nb".encode("utf-16")[:-1], "invalid_encoding: {}, line 2: the bytes are not valid UTF-16-LE"),
        ("a.txt", "क ख".encode("utf-16-le"), "invalid_encoding: {}, line 1: a NUL byte"),
        ("a.txt", '\n{"text": "a"}', "unknown_corpus_format: {} is named as plain text but holds JSON"),
        ("a.csv", b"PK\x03\x04\x14\x00", "invalid_encoding: {}, line 1: a NUL byte, as in UTF-16 or a binary file"),
        ("a.json", '[\n"a",\n"cut \\ud83d"]', "malformed_corpus: {}, line 3: not valid JSON (Unpaired"),
        ("a.json", b'[\n"a"]' + b"\n" * 9000 + b"\xe9", "invalid_encoding: {}, line 9002"),
        ("a.json", "[" * 5000, "malformed_corpus: {}, line 1"),
        ("a.json", '[\n"a"]\n[\n"b"]', "malformed_corpus: {}, line 4: not valid JSON (several arrays"),
        ("a.csv", '\nid,text\n1,"a\nb"\n2,c, d\n', "malformed_corpus: {}, line 5: the row's width is 3"),
        ("a.csv", "text,id\nbroken\nline,1\n", "malformed_corpus: {}, line 2: the row's width is 1"),
        ("a.csv", 'id,text\n1,"a\n2,b\n', "malformed_corpus: {}, line 2: a quote is never closed"),
        ("a.tsv", 'id\ttext\n1\t"Hi" he said\n', "malformed_corpus: {}, line 2: a quoted cell has a stray quote"),
        ("a.csv", "text,text\na,b\n", "malformed_corpus: {}, line 1: two columns are named `text`"),
        ("a.csv", "Title\nkind;body\ntext;a\n", "wrong_text_field: {} has no text in `text`. Its columns: kind, body."),
        ("a.csv", "id,text\n", "empty_corpus: {} has no documents"),
        ("a.json", "[]", "empty_corpus: {} has no documents"),
        ("a.txt", "\n \n", "empty_corpus: {} has no documents (blank records dropped: 2"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused_by_name_line_and_cause(write, refusal, name, content, message):
    path = write(name, content)
    assert refusal(path).startswith(message.format(path))


def test_utf_16_without_a_mark_needs_its_byte_order(write, refusal):
    assert refusal(write("a.txt", "ab".encode("utf-16-le")), encoding="utf-16").startswith("invalid_encoding")


def test_an_unknown_encoding_is_refused(refusal):
    assert refusal("a.txt", encoding="klingon").startswith("invalid_value: `encoding`")


@pytest.mark.parametrize(
    ("name", "start"), [("a.txt", "ok\n"), ("a.jsonl", '"ok"\n"'), ("a.json", '["ok",\n"'), ("a.csv", 'text\n"')]
)
def test_an_oversized_record_is_refused_before_its_end(write, refusal, monkeypatch, name, start):
    monkeypatch.setattr(records, "MAX_DOCUMENT_SIZE", 2**20)
    path = write(f"{name}.gz", gzip.compress(start.encode() + b"x" * 2**22)[:-5])
    assert refusal(path).startswith(f"document_too_large: {path}, line 2: a record is over 1 MiB")


@pytest.mark.parametrize(("name", "dump"), [("a.jsonl", jsonl), ("a.json", json.dumps), ("a.csv", table)])
def test_memory_does_not_follow_the_size_of_the_file(write, corpus, name, dump):
    source = corpus(write(name, dump([{"id": 1, "text": "word " * 2000}] * 1000)))
    tracemalloc.start()
    try:
        assert sum(map(len, source)) == 10_000_000
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_a_real_corpus_reads_as_the_standard_library_reads_it(corpora, corpus):
    path = corpora / "hindi" / "heldout.jsonl.gz"
    with gzip.open(path) as lines:
        assert list(corpus(path)) == [json.loads(line)["text"] for line in lines]


def test_text_that_opens_like_an_array_is_text_and_joined_arrays_keep_their_marks(write, corpus):
    assert list(corpus(write("a.txt", '["Yes", "no"] he said\nlater\n'))) == ['["Yes", "no"] he said', "later"]
    assert list(corpus(write("a.json", '\ufeff[{"text": "a"}]\n\ufeff[{"text": "b"}]\n'))) == ["a", "b"]
