"""Tables whose cells have types: Parquet files, and the DataFrames of pandas and Polars."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import IO, Any

from mentee.data.tables.grid import named
from mentee.data.tables.source import Source
from mentee.data.tables.table import Row, check_shape, value_at
from mentee.errors import InputError, missing_extra
from mentee.example import field_text
from mentee.util.text import excerpt


class ParquetTable:
    has_header = False

    def __init__(self, source: Source) -> None:
        self.name, self._source = source.name, source
        with self._opened() as file:
            check_shape(self.name, len(file.schema_arrow))
            self.columns = named(file.schema_arrow.names)
            self.types = dict(zip(self.columns, file.schema_arrow.types, strict=True))
            self._metadata = (file.schema_arrow.metadata or {}).get(b"huggingface", b"")

    def label_names(self, column: str) -> list[str]:
        """Return the names that Hugging Face's `datasets` has noted for a column of numbered labels."""
        noted = {"noted": self._metadata.decode(errors="replace")}
        feature = f"noted.info.features.{column}"
        paths = (f"{feature}.0.names", f"{feature}.names", f"{feature}.feature.names")
        names = next(filter(None, (value_at(noted, path) for path in paths)), None)
        return names if isinstance(names, list) and all(isinstance(name, str) for name in names) else []

    def rows(self) -> Iterator[Row]:
        with self._opened() as file:
            batches = (
                zip(*(column.to_pylist() for column in batch.columns), strict=True)
                for batch in file.iter_batches(1024)
            )
            yield from _rows(self.columns, chain.from_iterable(batches))

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        arrow = pyarrow()
        try:
            with self._source.path.open("rb") as stream:
                yield arrow.parquet.ParquetFile(stream)
        except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise InputError(
                f"{self.name} is not a whole Parquet file ({excerpt(error)}).", "Write it again."
            ) from None


class FrameTable:
    has_header = False
    name = "the DataFrame"

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.columns = named(list(map(str, frame.columns)))

    def rows(self) -> Iterator[Row]:
        frame = self._frame
        if hasattr(frame, "iter_rows"):
            return _rows(self.columns, frame.iter_rows())
        return _rows(
            self.columns, frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
        )


def is_frame(value: object) -> bool:
    return hasattr(value, "columns") and (hasattr(value, "itertuples") or hasattr(value, "iter_rows"))


def with_columns(frame: Any, added: Mapping[str, Sequence[Any]]) -> Any:
    """Return a copy of the frame, of the same type, with these columns added."""
    if hasattr(frame, "iter_rows"):
        return frame.hstack(type(frame)(dict(added), strict=False))
    return frame.assign(**added)


def write_parquet(
    stream: IO[bytes], columns: Sequence[str], rows: Sequence[Mapping[str, Any]], like: object
) -> None:
    """Write rows as Parquet.

    Columns keep the types of the table that it is `like`, so that shards still read as one table.
    """
    arrow, known = pyarrow(), like.types if isinstance(like, ParquetTable) else {}

    def typed(column: str) -> Any:
        values, kind = [row.get(column) for row in rows], known.get(column)
        if kind is None and all(value is None for value in values):
            kind = arrow.float64() if column.endswith("confidence") else arrow.string()
        for stated in (kind, None):
            with suppress(arrow.ArrowException, OverflowError, UnicodeError):
                return arrow.array(values, stated)
        return arrow.array([None if value is None else field_text(value) for value in values])  # Mixed types.

    table = arrow.table({column: typed(column) for column in columns})
    arrow.parquet.write_table(table, stream)


def pyarrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("Parquet", "parquet") from None
    return pyarrow


def _rows(columns: Sequence[str], rows: Iterator[Sequence[Any]]) -> Iterator[Row]:
    for number, values in enumerate(rows, 1):
        yield Row(f"row {number}", dict(zip(columns, map(_plain, values), strict=True)))


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):  # Older writers store text so.
        return value.decode(errors="replace")
    return value.tolist() if hasattr(value, "tolist") else value
