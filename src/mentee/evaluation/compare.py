"""Two results of `eval --output`, compared on the rows that both answered."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from mentee.data.tables.opening import Layout, open_table
from mentee.errors import InputError
from mentee.example import checked_label, field_text, label_key, label_text
from mentee.messages import notify
from mentee.util.statistics import Interval, paired_gain
from mentee.util.text import counted, name_key

_NEEDED = ("strategy", "id", "question", "truth", "label", "status")


@dataclass(frozen=True)
class Change:
    id: str
    before: str
    after: str


@dataclass(frozen=True)
class Comparison:
    strategy: str
    n: int
    before: float
    after: float
    gain: float
    interval: Interval
    fixed: Sequence[Change]
    broken: Sequence[Change]


@dataclass(frozen=True)
class _Answer:
    id: str
    label: str
    is_right: bool


_Answers = dict[tuple[str, str, int], _Answer]


def compare_files(before: str, after: str) -> list[Comparison]:
    """Strategies are paired by name, and so are the one strategy of each file besides `no_llm`."""
    first, second = _read(before), _read(after)
    pairs = [(name, name) for name in first if name in second]
    old_names, new_names = ([name for name in side if name != "no_llm"] for side in (first, second))
    if len(old_names) == len(new_names) == 1 and old_names != new_names:
        pairs.insert(0, (old_names[0], new_names[0]))
    found = []
    for old, new in pairs:
        comparison = _compare(old if old == new else f"{old} to {new}", first[old], second[new])
        if comparison:
            found.append(comparison)
    if not found:
        raise InputError(
            f"{before} and {after} share no row and strategy.", "Evaluate the same file both times."
        )
    return found


def _compare(name: str, first: _Answers, second: _Answers) -> Comparison | None:
    pairs = [(answer, second[key]) for key, answer in first.items() if key in second]
    if not pairs:
        return None
    unpaired = len(first) + len(second) - 2 * len(pairs)
    if unpaired:
        notify(f"{name}: leaving out {counted(unpaired, 'row')} that only one file has answered.")
    before, after = (sum(pair[side].is_right for pair in pairs) / len(pairs) for side in (0, 1))
    fixed, broken = (
        [Change(new.id, old.label, new.label) for old, new in pairs if (old.is_right, new.is_right) == turn]
        for turn in ((False, True), (True, False))
    )
    gain = paired_gain([(new.is_right, old.is_right) for old, new in pairs])
    return Comparison(name, len(pairs), before, after, *gain, fixed, broken)


def _read(path: str) -> dict[str, _Answers]:
    """Rows are matched by their question's hash and their true label, so their order does not matter."""
    table = open_table(path, _NEEDED, Layout())
    spelt = {name_key(column): column for column in table.columns}
    missing = [column for column in _NEEDED if column not in spelt]
    if missing:
        raise InputError(
            f"{table.name} has no column '{missing[0]}'.", "Write it with: mentee eval --output FILE"
        )
    answers: dict[str, _Answers] = defaultdict(dict)
    seen: Counter[tuple[str, ...]] = Counter()
    for row in table.rows():
        strategy, id, question, truth, label, status = (
            _text(row.cells.get(spelt[column])) for column in _NEEDED
        )
        key = (strategy, question, label_key(truth))
        seen[key] += 1
        if status != "failed":
            is_right = bool(label) and label_key(label) == label_key(truth)
            answers[strategy][question, label_key(truth), seen[key]] = _Answer(
                id, label or f"({status})", is_right
            )
    return answers


def _text(cell: object) -> str:
    return label_text(checked_label(cell)) if isinstance(cell, list) else field_text(cell)
