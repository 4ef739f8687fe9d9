"""An example, and the rules by which two inputs or two labels count as the same."""

import hashlib
import json
import math
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeGuard

from mentee.errors import InputError
from mentee.record import Record
from mentee.util.text import excerpt, storable, trimmed

Tag = str | int | float | bool
LabelValue = Tag | tuple[Tag, ...] | Record
"""A label, a row's tags in a fixed order, or a record."""
Input = str | Mapping[str, str]

MAX_NESTING = 32
NO_TAGS = "(none)"


@dataclass(frozen=True)
class Example:
    """An input, with its label if that is known.

    Args:
        input: A text, or a dict of named fields. A dict of one field becomes that field's text.
        label: The right answer: a text, a number, a boolean, a list of tags, or a dict of fields.
        options: The answers to choose from, if it is a multiple-choice question.
        id: Your own id for it.
        note: Why the label is right. It goes into the critique.
        metadata: Values that are kept with the lesson and never shown to a model.
    """

    input: Input
    label: LabelValue | None = None
    options: Sequence[str] | None = None
    id: str | int | None = None
    note: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    _only_field: ClassVar[str | None] = None  # Not a dataclass field, so `asdict` gives only the arguments.

    def __post_init__(self) -> None:
        options = None if self.options is None else _checked_options(self.options)
        label = None if self.label is None else checked_label(self.label)
        if options and label is not None:
            label = option_named(label, options)
        user_id = _plain(self.id)
        tidied = {
            "input": _checked_input(self.input),
            "label": label,
            "options": options,
            "id": user_id if user_id is None or isinstance(user_id, int) else storable(str(user_id)),
            "note": storable(str(self.note or "")).strip() or None,
            "metadata": _as_json(dict(self.metadata)) if self.metadata else {},
        }
        if isinstance(self.input, Mapping) and len(self.input) == 1:
            tidied["_only_field"] = str(next(iter(self.input)))
        vars(self).update(tidied)

    @property
    def fields(self) -> Mapping[str, str]:
        """The input's fields by name. It is empty if the input was given as a plain text."""
        if not isinstance(self.input, str):
            return self.input
        return {} if self._only_field is None else {self._only_field: self.input}

    @property
    def metadata_with_id(self) -> dict[str, Any]:
        """The metadata, with your id under `id`, so that forgetting can select by either."""
        return ({} if self.id is None else {"id": self.id}) | dict(self.metadata)

    @property
    def is_blank(self) -> bool:
        """Whether there is nothing to answer."""
        return not self.options and not any(text.strip() for text in _texts(self.input))

    @property
    def lesson_id(self) -> str:
        """An id that is the same for the same question, whatever the order of its fields or options."""
        fields = self.input if isinstance(self.input, Mapping) else {"": self.input}
        content = [sorted((name, _normalised(text)) for name, text in fields.items())]
        content.append(sorted(("", _normalised(option)) for option in self.options or ()))
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def as_text(value: Input, fields: Sequence[str] | None = None) -> str:
    """Write an input as one text. `fields` narrows named fields to some of them."""
    if isinstance(value, str):
        return value.strip()
    return "\n".join(f"{name}: {value[name].strip()}" for name in fields or value if name in value)


def label_text(label: LabelValue) -> str:
    if isinstance(label, tuple):
        return " | ".join(map(label_text, label)) or NO_TAGS
    return label if isinstance(label, str) else json.dumps(label, ensure_ascii=False)


def label_key(label: LabelValue) -> str:
    """Labels with one key are one label: `Billing` and `billing `, or 3 and "3", but not 7 and "007"."""
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    if isinstance(label, Record):
        label = Record(sorted(label.items()))
    key = " ".join(unicodedata.normalize("NFKC", label_text(label)).casefold().split())
    return key[:-2] if key.endswith(".0") and key[:-2].lstrip("-").isdigit() else key  # As pandas saves 3.


def is_tag_set(label: object) -> TypeGuard[tuple[Tag, ...]]:
    return isinstance(label, tuple)


def tags_of(label: LabelValue) -> tuple[Tag, ...]:
    if isinstance(label, dict):
        return ()
    return label if isinstance(label, tuple) else (label,)


def map_tags(label: LabelValue, change: Callable[[Tag], Tag]) -> LabelValue:
    """Change a label, or each of a set of tags."""
    if isinstance(label, tuple):
        return checked_label(list(map(change, label)))
    return label if isinstance(label, dict) else change(label)


def checked_label(label: object) -> LabelValue:
    if hasattr(label, "model_dump"):  # A Pydantic model.
        label = label.model_dump(mode="json")
    if isinstance(label, Mapping):
        return _checked_record(label)
    if not isinstance(label, list | tuple | set | frozenset):
        return checked_tag(label)
    tags = {label_key(tag): tag for tag in map(checked_tag, label)}
    return tuple(tags[key] for key in sorted(tags))


def _checked_record(fields: Mapping[Any, Any]) -> Record:
    record = type(fields)() if isinstance(fields, Record) else Record()
    for name, value in _as_json(fields).items():
        items = value if isinstance(value, list) else [value]
        if any(isinstance(item, list | dict) for item in items) or not name.strip():
            raise InputError(
                f"A field needs a name, and a value or a list of values, not {excerpt(repr({name: value}))}.",
                "Give each of its parts a field.",
            )
        record[name.strip()] = value
    return record


def checked_tag(label: object) -> Tag:
    label = _plain(label)
    if isinstance(label, str) and label.strip():
        return trimmed(storable(label))
    if isinstance(label, int) or (isinstance(label, float) and math.isfinite(label)):
        return label
    raise InputError(f"A label must be a text, a number or a boolean, not {excerpt(repr(label))}.")


def option_named(label: LabelValue, options: Sequence[str]) -> str:
    if label in options:
        return str(label)
    for option in options:
        if label_key(option) == label_key(label):
            return option
    raise InputError(
        f"The label '{excerpt(label)}' is none of the options ({excerpt(' | '.join(options), 120)}).",
        "Give the right option's text as the label.",
    )


def _checked_input(value: object) -> Input:
    if isinstance(value, str):
        return storable(value)
    if not isinstance(value, Mapping) or not value:
        raise InputError(f"An input must be a text or a dict of named fields, not {excerpt(repr(value))}.")
    fields = {storable(str(name)): field_text(text) for name, text in value.items()}
    return fields if len(fields) > 1 else next(iter(fields.values()))


def field_text(value: object) -> str:
    if isinstance(value, str):
        return storable(value)
    value = _as_json(value)
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _checked_options(options: object) -> tuple[str, ...]:
    if isinstance(options, str | Mapping) or not isinstance(options, Iterable):
        raise InputError(f"Options must be a list, not {excerpt(repr(options))}.")
    stripped = (field_text(option).strip() for option in options)
    texts = tuple(dict.fromkeys(text for text in stripped if text))
    if len(texts) < 2:
        raise InputError("A question needs at least two different options.")
    return texts


def _texts(value: Input) -> Iterable[str]:
    return [value] if isinstance(value, str) else value.values()


def _normalised(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip().replace("\r\n", "\n"))


def _plain(value: Any) -> Any:
    """Turn a NumPy scalar into the Python value that it holds."""
    return value.item() if getattr(value, "shape", None) == () else value


def _as_json(value: Any, depth: int = 0) -> Any:
    if isinstance(value, str):
        return storable(value)
    if depth > MAX_NESTING:
        raise InputError(f"A value is nested more than {MAX_NESTING} levels deep.", "Flatten it.")
    if isinstance(value, Mapping):
        return {storable(str(key)): _as_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item, depth + 1) for item in value]
    value = _plain(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else storable(str(value))
