"""Parquet and Arrow, of which only the text's column is converted."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from tokext.config.corpus import CorpusConfig
from tokext.corpus import records
from tokext.corpus.decoding import open_bytes, without_compression
from tokext.corpus.files import DataFile
from tokext.errors import TokextError

_BATCH_ROWS = 256


def read_parquet(file: DataFile, config: CorpusConfig, tally: records.Tally) -> Iterator[str]:
    """The texts of a Parquet file's rows."""
    import pyarrow.parquet as pq

    with _open_table(file) as stream:
        # Without a buffer size, a row group's whole column is read at once.
        table = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        columns = records.columns_for(config.text_field, list(_columns(table.schema_arrow)), file.name)
        groups = range(*file.span) if file.span else None
        rows = _rows(table.iter_batches(_BATCH_ROWS, groups, columns, use_threads=False), file)
        yield from records.texts_in(rows, config.text_field, file.name, "row", tally, file.is_later_span)


def row_group_sizes(file: DataFile) -> list[int]:
    """The bytes in each row group of a Parquet file, once decompressed."""
    import pyarrow.parquet as pq

    with _open_table(file) as stream:
        metadata = pq.read_metadata(stream)
    return [metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups)]


def read_arrow(file: DataFile, config: CorpusConfig, tally: records.Tally) -> Iterator[str]:
    """The texts of an Arrow stream's rows, as `Dataset.save_to_disk` writes them."""
    import pyarrow as pa

    with _open_table(file) as stream:
        table = pa.ipc.open_stream(stream)
        columns = records.columns_for(config.text_field, table.schema.names, file.name)
        batches = (batch.select(columns) for batch in table)
        yield from records.texts_in(_rows(batches, file), config.text_field, file.name, "row", tally)


def _rows(batches: Iterator[Any], file: DataFile) -> Iterator[tuple[int, Any]]:
    done = 0
    for batch in batches:
        try:
            yield from enumerate(batch.to_pylist(), done + 1)
        except UnicodeDecodeError:
            where = f"{file.name}, rows {done + 1} to {done + len(batch)}"
            raise TokextError("invalid_encoding", f"{where}: a text is not UTF-8", "Store it as UTF-8.") from None
        done += len(batch)


def _columns(fields: Any) -> Iterator[str]:
    import pyarrow as pa

    for field in fields:
        if pa.types.is_struct(field.type):
            yield from (f"{field.name}.{inner}" for inner in _columns(field.type))
        else:
            yield field.name


@contextmanager
def _open_table(file: DataFile) -> Iterator[IO[bytes]]:
    """The file, open for random access. One that is compressed as a whole, or can't seek, is copied first."""
    import pyarrow as pa

    with open_bytes(file) as stream, ExitStack() as stack:
        table: IO[bytes] = stream
        if without_compression(file.name) != file.name or not stream.seekable():
            table = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, table)
            table.seek(0)
        try:
            yield table
        except (pa.ArrowException, OSError) as error:
            raise records.corrupt(file.name, error) from None
