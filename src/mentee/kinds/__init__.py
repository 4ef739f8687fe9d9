"""The kinds of task. A new one is a subclass of `ChoiceKind` or `GeneratedKind`, and an entry in `KINDS`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from mentee.errors import InputError
from mentee.example import Example
from mentee.kinds.base import TASK, Kind
from mentee.kinds.choice import ChoiceKind, ListedKind, Options
from mentee.kinds.labels import Labels
from mentee.kinds.record import Records
from mentee.kinds.scale import Scale
from mentee.kinds.tags import Tags
from mentee.kinds.text import Text
from mentee.messages import Fix, Term
from mentee.task import ADVICE, Task

KINDS: dict[str, Kind] = {
    kind.name: kind for kind in (Labels(), Options(), Scale(), Tags(), Records(), Text())
}

# For pydantic, which checks a name against these and lists them in the server's schema.
if TYPE_CHECKING:
    KindName = str
    StoredKindName = str
else:
    KindName, StoredKindName = Literal[*KINDS], Literal[*KINDS, ADVICE]


def kind_of(task: Task) -> Kind:
    """The task's kind. The agent's memory has none, so a learner's work on it is refused here."""
    if task.holds_advice:
        agent = Term("Agent", "'mentee agent'", "the agent")
        raise InputError(
            f"Task '{task.name}' holds the agent's advice.", Fix("Use {}, or another {}.", agent, TASK)
        )
    return KINDS[task.kind]


def choice_kind_of(task: Task, work: str = "The classifier") -> ChoiceKind:
    """The task's kind, for `work` that cannot be done on written answers."""
    kind = kind_of(task)
    if not isinstance(kind, ChoiceKind):
        raise InputError(
            f"{work} needs labels to choose from, and task '{task.name}' is of the kind {task.kind}.",
            "Predict its rows, and correct the answers that are wrong.",
        )
    return kind


def lists_labels(task: Task) -> bool:
    """Whether the task's answers come from its own list of labels."""
    return isinstance(KINDS.get(task.kind), ListedKind)


def infer_kind(examples: Sequence[Example]) -> Kind:
    """The kind of a new task whose user has named none."""
    return next((kind for kind in KINDS.values() if kind.is_implied_by(examples)), KINDS["labels"])


def has_written_labels(kind: str) -> bool:
    """Whether the labels are written for each input, as advice is, and so may hold its personal data."""
    return not isinstance(KINDS.get(kind), ChoiceKind)
