"""Works out which columns hold the input, the label, the options and the rest."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mentee.data.formats.conversion import ConvertedTable
from mentee.data.label_cells import switches_among
from mentee.data.tables.delimited import DelimitedTable
from mentee.data.tables.frames import FrameTable
from mentee.data.tables.table import Table, paths_of_texts, sample_of, value_at
from mentee.errors import InputError
from mentee.example import field_text, label_key
from mentee.messages import Fix, Term, notify, option
from mentee.util.text import excerpt, name_key

# A name from an earlier list wins over any from a later one.
_INPUT_NAMES = (
    ("text", "input"),
    (
        "question",
        "message",
        "query",
        "prompt",
        "sentence",
        "body",
        "content",
        "review",
        "tweet",
        "utterance",
        "comment",
    ),
    ("conversation",),
)
_LABEL_NAMES = (
    ("label",),
    ("class", "category", "intent", "target", "answer", "sentiment", "emotion", "topic"),
    ("tags", "labels", "rating", "score"),
)
_OPTION_NAMES = (("options",), ("choices",))
_NOTE_NAMES = (("reason",), ("rationale", "explanation"))
_ID_NAMES = (("id",), ("_id", "uid", "uuid"))
_NAMES_OF_TAGS = ("tags", "labels", "components", "component/s", "categories", "topics")
_TIME = re.compile(
    r"(\w{3},? )?(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?([-/]\d\d?[-/]\d\d(\d\d)?|\.\d\d?\.\d{4})|\d\d?:\d\d"
    r"|\d\d?[ -]\w{3,9}[ -]\d{4}|\w{3,9} \d\d?, \d{4}|1\d{9}(\d{3}|\.\d+)?$)(?!\d).{0,30}"
)
_COLUMNS_LISTED = 100
_JOINT = " | "
_NO_HEADER = Term("add header=False", "add --no-header", "say that the file has no header")

SAMPLING_COLUMN = "mentee_sampling"
"""It says how a suggested row was chosen, and stays with the lesson as metadata."""

BOOKKEEPING = ("annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement")
"""What Label Studio adds to each row."""

INPUT_NAMES = frozenset(name for tier in _INPUT_NAMES for name in tier)
LABEL_NAMES = frozenset(name for tier in _LABEL_NAMES for name in tier)
LIKELY_NAMES = frozenset(
    name for tiers in (_INPUT_NAMES, _LABEL_NAMES, _ID_NAMES) for tier in tiers for name in tier
)


@dataclass(frozen=True)
class Columns:
    """The column that has each role, by name. Until they are resolved, positions from 1 are allowed too."""

    inputs: Sequence[str] = ()
    label: str | None = None
    options: Sequence[str] = ()
    note: str | None = None
    id: str | None = None
    other_raters: Sequence[str] = ()
    """More label columns, each with one rater's labels."""
    tag_columns: Sequence[str] = ()
    """The columns that together hold a row's tags. `label` is then their joint name."""
    has_tags: bool | None = None
    """Whether the task is one of tags, if that is known."""
    takes_options: bool = True
    """False for a task that is known to have fixed labels."""
    has_fields: bool | None = None
    """Whether the task is one of records, if that is known. `tag_columns` then hold their fields."""
    names_files: bool = False
    """Whether an input cell may be the path of a document, whose text is then the input."""
    has_minus_one: bool | None = None
    """Whether -1 is a label, if that is known. In Hugging Face's files it marks a row that has none."""
    label_names: Mapping[int, str] = field(default_factory=dict, compare=False)

    @property
    def labels(self) -> list[str]:
        return list(self.tag_columns or filter(None, (self.label, *self.other_raters)))

    @property
    def used(self) -> list[str]:
        return [name for name in (*self.inputs, *self.labels, *self.options, self.note, self.id) if name]

    def for_kind(self, kind: str | None) -> "Columns":
        return replace(
            self,
            has_tags=None if kind is None else kind == "tags",
            has_fields=None if kind is None else kind == "record",
            has_minus_one=True if kind == "scale" else self.has_minus_one,
            takes_options=kind in (None, "options"),
        )

    def __str__(self) -> str:
        roles: dict[str, Sequence[str | None]] = {
            "input": self.inputs,
            "label": self.labels,
            "options": self.options,
            "notes": [self.note],
            "id": [self.id],
        }
        return "; ".join(f"{role} from {_quoted(names)}" for role, names in roles.items() if any(names))


class FirstRowIsData(InputError):
    """What was taken for the header is an example."""


class NoLabelColumn(InputError):
    """No column is plainly the label."""


def choose_columns(table: Table, asked: Columns, remembered: Columns, needs_label: bool) -> Columns:
    """Give the columns their roles: as asked, then as the task remembers, by name, and by elimination."""
    chosen = Columns(
        inputs=[_resolve(table, name, "input") for name in asked.inputs],
        label=asked.label and _resolve(table, asked.label, "label"),
        options=[_resolve(table, name, "options") for name in asked.options],
        note=asked.note and _resolve(table, asked.note, "note"),
        other_raters=[_resolve(table, name, "label") for name in asked.other_raters],
        has_tags=remembered.has_tags if asked.has_tags is None else asked.has_tags,
        has_minus_one=asked.has_minus_one or remembered.has_minus_one,
        has_fields=remembered.has_fields if asked.has_fields is None else asked.has_fields,
        names_files=asked.names_files,
    )
    if len(set(chosen.used)) < len(chosen.used):
        raise InputError(
            f"One column cannot have two roles ({chosen}).",
            Fix("Check the {}.", Term("arguments", "flags"), client="Choose another column for one of them."),
        )
    if chosen.other_raters and (chosen.has_tags or chosen.has_fields):
        chosen = _with_tag_columns(chosen, chosen.labels)
    chosen = _with_label(table, chosen, remembered, needs_label)
    chosen = _with_repeats(table, chosen)
    options = _by_name(table, chosen, _OPTION_NAMES)
    if options and not chosen.options and (needs_label or remembered.takes_options):
        chosen = replace(chosen, options=[options])
    text = _by_name(table, chosen, _INPUT_NAMES)
    if isinstance(table, ConvertedTable) and chosen.label not in (None, "label"):
        text = table.conversion.whole_input or text
    if text and not chosen.inputs:
        chosen = replace(chosen, inputs=[text])
    if chosen.label and needs_label:
        chosen = replace(chosen, note=chosen.note or _by_name(table, chosen, _NOTE_NAMES))
    chosen = _by_elimination(table, chosen, needs_label)
    if needs_label and not chosen.label and chosen.has_tags is not False:
        chosen = _by_elimination(table, _with_one_hot(table, chosen), needs_label)
    if not chosen.inputs:
        raise InputError(*_unsure(table, "input"))
    if needs_label and not chosen.label:
        raise NoLabelColumn(*_unsure(table, "label"))
    _check_header(
        table, chosen, was_named=any(name in table.columns for name in (*asked.inputs, *remembered.inputs))
    )
    return chosen


def _with_label(table: Table, chosen: Columns, remembered: Columns, needs_label: bool) -> Columns:
    """Take the remembered columns and the id. The label is then the annotators', or is found by its name."""
    answers = table.conversion.answers if isinstance(table, ConvertedTable) else ()
    if answers and remembered.label not in answers and name_key(remembered.label or "") in LABEL_NAMES:
        remembered = replace(remembered, label=None)  # It came with the data, and the annotators outrank it.
    chosen = _with_remembered(table, chosen, remembered)
    chosen = replace(chosen, id=_by_name(table, chosen, _ID_NAMES))
    if chosen.label:
        return chosen
    answers = [column for column in answers if column not in chosen.used]
    label = answers[0] if answers else _by_name(table, chosen, _LABEL_NAMES)
    chosen = replace(chosen, label=label)
    if not (needs_label and label):
        return chosen
    if len(answers) > 1:
        cause = f"The annotators' answers in {table.name} may be in any of {_quoted(answers)}."
    elif answers or name_key(label) == "label" or _may_be_label(table, label):
        return chosen
    elif rival := _rival(table, chosen):
        cause = (
            f"'{label}' in {table.name} has one value or only times, so the label may be {_quoted([rival])}."
        )
    else:
        return chosen
    raise NoLabelColumn(cause, _unsure(table, "label")[1])


def _rival(table: Table, chosen: Columns) -> str | None:
    """Find a column with no role whose values repeat as labels do."""
    sample = sample_of(table)
    repeating = (
        name for name in _candidates(table, chosen) if 1 < _distinct(sample, name) <= len(sample) * 0.6
    )
    return next((column for column in repeating if _may_be_label(table, column)), None)


def _distinct(sample: Sequence[Mapping[str, Any]], column: str) -> int:
    return len({field_text(cells.get(column)) for cells in sample})


def check_guessed_label(table: Table, chosen: Columns) -> None:
    """Refuse a column called `answer` as the label if it looks like a text that another column judges."""
    if chosen.options or not chosen.label or name_key(chosen.label) != "answer":
        return
    sample = sample_of(table)
    if _distinct(sample, chosen.label) > len(sample) * 0.8 and (rival := _rival(table, chosen)):
        raise InputError(
            f"Nearly every row of {table.name} has its own '{chosen.label}', so the label may be "
            f"'{excerpt(rival)}' instead.",
            Fix(
                "Name it with {}, and all that the model should read with {}. The columns are: {}.",
                option("label"),
                option("input"),
                _listed(table),
                client=f"Choose the columns. The columns are: {_listed(table)}.",
            ),
        )


def _resolve(table: Table, wanted: str, role: str) -> str:
    found = _find(table, wanted)
    if found:
        return found
    if wanted.isascii() and wanted.isdigit() and 1 <= int(wanted[:9]) <= len(table.columns):
        return table.columns[int(wanted) - 1]
    raise InputError(
        f"{table.name} has no column '{wanted}'. Its columns are: {_listed(table)}.",
        Fix("Choose one of them for {}.{}", option(role, client=f"the {role}"), _layout_hint(table)),
    )


def _find(table: Table, wanted: str) -> str | None:
    if wanted in table.columns:
        return wanted
    found = next((name for name in table.columns if name_key(name) == name_key(wanted)), None)
    if found or wanted.isdigit():
        return found
    return wanted if any(value_at(cells, wanted) is not None for cells in sample_of(table)) else None


def _with_remembered(table: Table, chosen: Columns, remembered: Columns) -> Columns:
    def present(names: Sequence[str]) -> list[str]:
        matches = (_find(table, name) for name in names)
        found = [column for column in matches if column and column not in chosen.used]
        return found if len(found) == len(names) else []

    inputs = chosen.inputs or present(remembered.inputs)
    if not inputs and len(remembered.inputs) > 1:
        naming = Term(
            "list a column for each field in read_examples(input=[...])",
            "give --input once for each field",
            "choose a column for each field",
        )
        raise InputError(
            f"The task's input has the fields {', '.join(remembered.inputs)}, but {table.name} has the "
            f"columns {_listed(table)}.",
            Fix("Rename them, or {}, in that order.", naming),
        )
    options = chosen.options or present(remembered.options)
    if remembered.label and not chosen.label:
        found = present([remembered.label]) or present(remembered.label.split(_JOINT))
        chosen = replace(chosen, label=next(iter(found), None))
        if len(found) > 1:
            chosen = _with_tag_columns(chosen, found)
    return replace(chosen, inputs=inputs, options=options)


def _with_tag_columns(chosen: Columns, columns: Sequence[str]) -> Columns:
    return replace(chosen, label=_JOINT.join(columns), other_raters=(), tag_columns=columns)


def _with_repeats(table: Table, chosen: Columns) -> Columns:
    """Take several columns of one name as a row's tags, which is how Jira writes them."""
    plural = (name for name in _free(table, chosen) if name_key(name) in _NAMES_OF_TAGS)
    for name in [chosen.label] if chosen.label else plural:
        repeats = [column for column in _free(table, chosen) if _is_duplicate(column, {name_key(name)})]
        are_tags = name_key(name) in _NAMES_OF_TAGS if chosen.has_tags is None else chosen.has_tags
        if repeats and are_tags:
            return replace(chosen, label=name, tag_columns=[name, *repeats])
    return chosen


def _with_one_hot(table: Table, chosen: Columns) -> Columns:
    """Take columns of 0 and 1 as tags, but only if little else is left: they may be facts about a row."""
    free = _candidates(table, chosen)
    switches = switches_among(table, free[:500])
    is_plain = len(switches) > 1 and len(free) - len(switches) == (0 if chosen.inputs else 1)
    return _with_tag_columns(chosen, switches) if is_plain else chosen


def _by_name(table: Table, chosen: Columns, tiers: Sequence[Sequence[str]]) -> str | None:
    for names in tiers:
        keys = {name_key(name) for name in names}
        found = [
            column
            for column in _free(table, chosen)
            if name_key(column) in keys or _is_duplicate(column, keys)
        ]
        if found:
            return found[0] if len(found) == 1 else None
    return None


def _is_duplicate(column: str, keys: set[str]) -> bool:
    """Whether it is the second of two columns with one name, such as `label (3)`."""
    name, bracket, position = column.rpartition(" (")
    return bool(bracket) and position.rstrip(")").isdigit() and name_key(name) in keys


def _free(table: Table, chosen: Columns) -> list[str]:
    return [column for column in table.columns if column not in chosen.used]


def _candidates(table: Table, chosen: Columns) -> list[str]:
    free = [column for column in _free(table, chosen) if not name_key(column).endswith("_id")]
    free = [column for column in free if column != SAMPLING_COLUMN]
    is_an_export = "annotation_id" in table.columns
    return [column for column in free if not (is_an_export and column in BOOKKEEPING)]


def _by_elimination(table: Table, chosen: Columns, needs_label: bool) -> Columns:
    free = _candidates(table, chosen)
    lacks_label = needs_label and not chosen.label
    if len(free) == 1 and not chosen.inputs:
        return replace(chosen, inputs=free)
    if not lacks_label or len(free) != (1 if chosen.inputs else 2):
        return chosen
    # A column is plainly the label if its values repeat, and the input if they do not.
    sample = sample_of(table)
    distinct = {column: _distinct(sample, column) for column in free}
    label, *other = sorted(free, key=distinct.__getitem__)
    repeats = distinct[label] <= len(sample) * 0.6 and _may_be_label(table, label)
    if repeats and all(distinct[column] > len(sample) * 0.8 for column in other):
        return replace(chosen, inputs=chosen.inputs or other, label=label)
    return chosen


def _may_be_label(table: Table, column: str) -> bool:
    """Whether the column has different values, which are no dates or times."""
    seen: set[str] = set()
    for row in table.rows():
        seen |= {field_text(row.cells.get(column)).strip()} - {""}
        if len(seen) > 1:
            return not all(map(is_time, seen))
    return False


def is_time(text: str) -> bool:
    return bool(_TIME.fullmatch(text))


def _check_header(table: Table, chosen: Columns, was_named: bool) -> None:
    if was_named or not table.has_header:
        return
    label = chosen.label if chosen.label in table.columns else None
    is_plain = not label or name_key(label) == "label" or name_key(chosen.inputs[0]) in LIKELY_NAMES
    if (
        label
        and not is_plain
        and any(label_key(row.cells[label]) == label_key(label) for row in table.rows())
    ):
        raise FirstRowIsData("The first row is an example, and no header.")
    if any(name_key(column) in LIKELY_NAMES for column in table.columns):
        return
    if any(map(_reads_like_text, chosen.inputs)) or (len(table.columns) == 1 and " " in chosen.inputs[0]):
        raise InputError(
            f"{table.name}, line 1: '{excerpt(chosen.inputs[0])}' looks like an example, not a column's "
            "name.",
            Fix(
                "Add {} if it is one, or else name the column with {}.",
                Term("header=False", "--no-header"),
                option("input"),
                client="Choose the column to read.",
            ),
        )
    notify(
        f"Taking the first row of {table.name} as column names.", Fix("If it is an example, {}.", _NO_HEADER)
    )


def _reads_like_text(name: str) -> bool:
    unspaced = sum(character >= "\u0e00" for character in name)
    return len(name.split()) > 2 or unspaced > 5 or name.endswith((".", "?", "!", "。", "？"))


def _unsure(table: Table, role: str) -> tuple[str, Fix]:
    """Return the cause and the fix for a role that no column plainly has."""
    in_python = f"{role}=NAME" if isinstance(table, FrameTable) else f"read_examples({role}=NAME)"
    choice = Term(f"with {in_python} (or its position)", f"with --{role} NAME (or its position)", "it")
    nested = next((path for cells in sample_of(table, 1) for path in paths_of_texts(cells)), None)
    hint = f" A dotted path, such as {excerpt(nested, 100)}, names a nested field." if nested else ""
    cause = f"Cannot tell which column of {table.name} holds the {role}. Its columns are: {_listed(table)}."
    if table.has_header:
        fix = "Choose {}.{}{} If the first row is an example, {}."
        return cause, Fix(fix, choice, hint, _layout_hint(table), _NO_HEADER)
    return cause, Fix("Choose {}.{}", choice, hint)


def _layout_hint(table: Table) -> Term | str:
    if not table.has_header:
        return ""
    python, shell = (" or delimiter=", " or --delimiter") if isinstance(table, DelimitedTable) else ("", "")
    ways = (f"give header_row={python}", f"give --header-row{shell}", "choose another header row")
    return Term(*(f" If those are not its columns, {way}." for way in ways))


def _listed(table: Table) -> str:
    """List the columns. Of very many, the last are shown too, since tools put their own first."""
    names = [f"{position} '{excerpt(name, 40)}'" for position, name in enumerate(table.columns, 1)]
    half = _COLUMNS_LISTED // 2
    return ", ".join(names if len(names) <= _COLUMNS_LISTED else [*names[:half], "…", *names[-half:]])


def _quoted(names: Sequence[str | None]) -> str:
    return ", ".join(repr(excerpt(name, 40)) for name in names[:20])
