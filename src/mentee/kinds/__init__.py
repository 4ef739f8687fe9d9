"""The kinds of task. A new one is a file in this folder, and an entry in `KINDS`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from mentee.example import Example
from mentee.kinds.advice import Advice
from mentee.kinds.base import TaskKind
from mentee.kinds.labels import Labels
from mentee.kinds.options import Options
from mentee.kinds.record import Records
from mentee.kinds.scale import Scale
from mentee.kinds.tags import Tags
from mentee.kinds.text import Text

LABELS, ADVICE = Labels(), Advice()
KINDS: dict[str, TaskKind] = {
    kind.name: kind for kind in (LABELS, Options(), Scale(), Tags(), Records(), Text(), ADVICE)
}
USER_KINDS = tuple(name for name, kind in KINDS.items() if not kind.holds_advice)

# For pydantic, which checks a name against these and lists them in the server's schema.
if TYPE_CHECKING:
    KindName = str
    UserKindName = str
else:
    KindName, UserKindName = Literal[*KINDS], Literal[*USER_KINDS]


def infer_kind(examples: Sequence[Example]) -> TaskKind:
    """The kind of a new task whose user has named none."""
    for kind in KINDS.values():
        if kind.is_implied_by(examples):
            return kind
    return LABELS
