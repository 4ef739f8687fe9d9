"""Results as a notebook shows them, and as DataFrames."""

from collections.abc import Mapping, Sequence
from typing import Any

from mentee.errors import InputError
from mentee.reports.markup import render
from mentee.reports.table import Table


def as_fragment(tables: Sequence[Table], notes: Sequence[str] = (), charts: Sequence[str] = ()) -> str:
    """HTML without a style of its own, so that the notebook's applies."""
    return render("fragment.html", tables=tables, notes=notes, charts=charts)


def as_frame(records: Sequence[Mapping[str, Any]]) -> Any:
    try:
        import pandas as pd  # type: ignore[import-untyped, unused-ignore]
    except ImportError:
        raise InputError("to_frame() needs pandas. Install it, or use to_dict().") from None
    return pd.DataFrame(list(records))
