"""Parquet, of which only the text's column is read."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from tokext.config.corpus import CorpusConfig
from tokext.corpus.compression import corrupt, read_blocks
from tokext.corpus.files import DataFile, storage_errors
from tokext.corpus.records import Tally, texts_in, wrong_field
from tokext.errors import TokextError

_BATCH_ROWS = 256


def read_parquet(file: DataFile, config: CorpusConfig, tally: Tally) -> Iterator[str]:
    return texts_in(enumerate(_rows(file, config.text_field), 1), config.text_field, file.name, "row", tally)


def _rows(file: DataFile, field: str) -> Iterator[dict[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    done = 0
    with storage_errors(file.name), _seekable(file) as stream:
        try:
            # Without a buffer size, a row group's whole column is read at once.
            table = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            if field not in (columns := list(_columns(table.schema_arrow))):
                raise wrong_field(file.name, field, columns)
            for batch in table.iter_batches(_BATCH_ROWS, columns=[field], use_threads=False):
                yield from batch.to_pylist()
                done += len(batch)
        except UnicodeDecodeError:
            where = f"{file.name}, rows {done + 1} to {done + _BATCH_ROWS}"
            raise TokextError("invalid_encoding", f"{where}: a text is not UTF-8", "Store it as UTF-8.") from None
        except (pa.ArrowException, OSError) as error:
            raise corrupt(file, error) from None


def _columns(fields: Any) -> Iterator[str]:
    import pyarrow as pa

    for field in fields:
        if pa.types.is_struct(field.type):
            yield from (f"{field.name}.{inner}" for inner in _columns(field.type))
        else:
            yield field.name


@contextmanager
def _seekable(file: DataFile) -> Iterator[IO[bytes]]:
    """Parquet is read from its end, so a file that was compressed as a whole is unpacked first."""
    with file.fs.open(file.path, "rb") as stream:
        if stream.read(4) == b"PAR1" and stream.seekable():
            yield stream
            return
    with tempfile.TemporaryFile() as copy:
        copy.writelines(read_blocks(file))
        yield copy
