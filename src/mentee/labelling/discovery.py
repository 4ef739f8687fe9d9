"""Groups of similar rows, as a person reviews them: in a terminal, a notebook or a guide."""

import textwrap
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import tomli_w

from mentee.example import Input, as_text
from mentee.messages import Message, Surface, rendered
from mentee.reports.formats import as_fragment, as_frame
from mentee.reports.table import Column, Table, Value
from mentee.util.text import counted, excerpt, printable

_TYPICAL_SHOWN = 3


@dataclass(frozen=True)
class Group:
    """Rows that are alike, and that could be one label.

    Attributes:
        name: The model's name for it, or else its first keywords.
        description: What the model says its rows have in common, if it was asked.
        size: The number of its rows.
        keywords: The words that set it apart.
        typical: A few inputs that stand for it, masked as the task masks them.
        ids: Each row's id, or else its number. For lessons, the lessons' ids.
    """

    name: str
    description: str | None
    size: int
    keywords: tuple[str, ...]
    typical: tuple[Input, ...] = field(repr=False)
    ids: tuple[str | int | None, ...] = field(repr=False)


@dataclass(frozen=True)
class Discovery:
    """The groups that were found, the largest first. Print it for what `mentee discover` shows.

    Attributes:
        groups: On a task with lessons, `discover` gives only those that fit no label.
        rows: The number of rows that were grouped.
        fitting: How many of them are in groups that the task's labels cover.
        errors: Why some groups have only keywords for a name. `problems` is the same as texts.
        can_retry: Whether running again may name those.
        instruction: The instruction for the guide, if one was given.
    """

    groups: Sequence[Group]
    rows: int
    fitting: int = 0
    errors: Sequence[Message] = ()
    can_retry: bool = False
    instruction: str | None = None

    @property
    def problems(self) -> Sequence[str]:
        """Why some groups have only keywords for a name, in words for a person."""
        return tuple(rendered(self.errors, "python"))

    def to_guide(self) -> str:
        """The groups as TOML for you to edit, which `learn` takes as its `guide`."""
        parts = ["# Rename, describe, join or delete these labels. Lines that begin with # are ignored.\n"]
        if self.instruction:
            parts.append(tomli_w.dumps({"instruction": self.instruction}))
        for group in self.groups:
            comments = [self._size_of(group), *_typical_lines(group)]
            description = group.description or ", ".join(group.keywords)
            label = {"value": group.name} | ({"description": description} if description else {})
            heading = "".join(f"# {printable(comment)}\n" for comment in comments)
            parts.append(f"{heading}[[labels]]\n{tomli_w.dumps(label)}")
        return "\n".join(parts)

    def to_dict(self, surface: Surface = "python") -> dict[str, Any]:
        """The groups as `mentee discover --json` prints them.

        Args:
            surface: Whom the problems are worded for.
        """
        parts = {name: value for name, value in asdict(self).items() if name != "errors"}
        return parts | {"problems": rendered(self.errors, surface)}

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each group."""
        return as_frame(list(map(vars, self.groups)))

    def _size_of(self, group: Group) -> str:
        return f"{counted(group.size, 'row')} ({group.size / self.rows:.0%})"

    def _repr_html_(self) -> str:
        rows: list[list[Value]] = [
            [group.name, group.size, group.description or "", " / ".join(_typical_lines(group))]
            for group in self.groups
        ]
        columns = [Column("name"), Column("rows", ",d"), Column("description"), Column("typical rows")]
        return as_fragment([Table("", columns, rows)], self.problems)

    def __repr__(self) -> str:
        names = excerpt(", ".join(group.name for group in self.groups), 200)
        return f"<Discovery of {counted(len(self.groups), 'group')} in {counted(self.rows, 'row')}: {names}>"

    def __str__(self) -> str:
        blocks = []
        for group in self.groups:
            about = group.description or f"Keywords: {', '.join(group.keywords) or 'none'}"
            lines = [about, *(f"- {line}" for line in _typical_lines(group))]
            blocks.append(f"{group.name}: {self._size_of(group)}\n" + textwrap.indent("\n".join(lines), "  "))
        return "\n\n".join(blocks)


def _typical_lines(group: Group) -> list[str]:
    return [excerpt(as_text(input), 100) for input in group.typical[:_TYPICAL_SHOWN]]
