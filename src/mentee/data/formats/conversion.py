"""How some tool's rows become ordinary ones, and what the tools' readers share."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mentee.data.tables.table import Row, Table
from mentee.example import field_text

Cells = dict[str, Any]


@dataclass(frozen=True)
class Conversion:
    title: str
    convert: Callable[[Cells], Cells | None]
    """Gives the cells to add or replace, or None to leave the row out."""
    hidden: Sequence[str] = ()
    """The columns that it has used up. They can still be named."""
    remark: str = ""
    answers: Sequence[str] = ()
    """The columns that the annotators may have filled. If there are any, no other is guessed as the label."""
    readers: Mapping[str, Callable[[Mapping[str, Any]], Any]] = field(default_factory=dict)
    """How a row's label is read, if one of these columns is chosen for it."""
    whole_input: str | None = None
    """The input to take unless the label is `label`, which was cut out of it."""


class ConvertedTable:
    has_header = False

    def __init__(self, original: Table, conversion: Conversion) -> None:
        self.name, self._original, self.conversion = original.name, original, conversion
        names = dict.fromkeys(name for row in self.rows() for name in row.cells)
        self.columns = [name for name in names or original.columns if name not in conversion.hidden]

    def rows(self) -> Iterator[Row]:
        return (converted for _, converted in self.pairs())

    def pairs(self) -> Iterator[tuple[Row, Row]]:
        """Yield each row as it was, and as it is read."""
        for row in self._original.rows():
            changed = self.conversion.convert(row.cells)
            if changed is not None:
                yield row, Row(row.place, row.cells | changed)


def commonest(answers: Iterable[Any]) -> Any:
    """Return the answer that most raters gave, or the last one in a tie. A list may be in any order."""
    given = [
        (field_text(sorted(answer, key=str) if isinstance(answer, list) else answer), answer)
        for answer in answers
    ]
    votes = Counter(key for key, _ in given)
    return max(reversed(given), key=lambda pair: votes[pair[0]])[1] if given else None


def objects_in(value: Any) -> list[Cells]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def has_several(answers: Iterable[Any]) -> bool:
    """Whether some answer is a list of several choices. Then all are tags."""
    return any(isinstance(answer, list) and len(answer) > 1 for answer in answers)


def as_label(choices: Any, are_tags: bool) -> Any:
    """Take a choice out of its list, unless the lists are tags or hold entities."""
    if not isinstance(choices, list) or are_tags or any(isinstance(item, list | dict) for item in choices):
        return choices
    return choices[0] if choices else None
