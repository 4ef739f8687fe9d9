"""A label that is an object, and the fields that such labels have."""

import json
from dataclasses import dataclass
from typing import Any, Literal

FieldType = Literal["text", "number", "boolean", "date", "list"]


class Record(dict[str, Any]):
    """A label with named fields. It is a dict, in which a field that is absent reads as None."""

    def __missing__(self, name: str) -> None:
        return None

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(map(_hashable, self.items())))

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(cls, handler.generate_schema(dict[str, Any]))


class Cells(Record):
    """A record that was read from a table's columns, whose texts may stand for numbers or dates."""


def items_of(value: Any) -> list[Any]:
    """A field's value as a list, whether it is absent, single or a list already."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _hashable(item: tuple[str, Any]) -> tuple[str, object]:
    name, value = item
    return name, tuple(value) if isinstance(value, list) else value


@dataclass(frozen=True)
class RecordField:
    """One field of a task's records.

    Attributes:
        name: Its key in a record.
        type: `"text"`, `"number"`, `"boolean"`, `"date"` (written as 2031-05-17) or `"list"`.
        choices: All the values that it, or an item of its list, may have. Empty if any will do.
        is_optional: Whether a record may lack it.
        is_span: Whether the lessons copy it from the input, so that an answer must too.
        description: What it means.
        typical: For a copied field, the phrases that recur most in the lessons.
        is_exclusive: Whether it is copied, and no lesson gives any of its words to another field too.
        item_type: The type of a list's items.
        format: How the task's files write it, if that has been decided.
    """

    name: str
    type: FieldType = "text"
    choices: tuple[str | int | float | bool, ...] = ()
    is_optional: bool = False
    is_span: bool = False
    description: str | None = None
    typical: tuple[str, ...] = ()
    is_exclusive: bool = False
    item_type: FieldType = "text"
    format: str | None = None

    def __str__(self) -> str:
        """What it may hold, as a person and a model read it."""
        if self.choices:
            listed = ", ".join(
                choice if isinstance(choice, str) else json.dumps(choice) for choice in self.choices
            )
            form = f"{'any' if self.type == 'list' else 'one'} of {listed}"
        elif self.is_span:
            form = f"{'a list of phrases' if self.type == 'list' else 'a phrase'} copied from the input"
            form += f" (such as {', '.join(self.typical)})" if self.typical else ""
        else:
            form = f"a list of {self.item_type}s" if self.type == "list" else f"a {self.type}"
            form += ", as YYYY-MM-DD" * ("date" in (self.type, self.item_type))
        return f"{form}{', or null' if self.is_optional else ''}"


@dataclass(frozen=True)
class FieldAnswer:
    """One field of a predicted record.

    Attributes:
        value: Its value, or None if it is absent.
        confidence: How likely that is to be right. Only a field with a closed set of values has one.
        spans: For a field that is copied from the input, where each of its texts stands: the start and the
            end, in characters.
        source: For an input with named fields, the name of the one that each span is in.
    """

    value: Any
    confidence: float | None = None
    spans: tuple[tuple[int, int], ...] = ()
    source: tuple[str, ...] = ()
