"""What a person has told a task, and which of its labels that names."""

import re
from dataclasses import dataclass

from mentee.example import Tag
from mentee.task import Task

_NOT = r"(?:\b(?:never|not|cannot|no longer|neither|nor|anything but|rather than|instead of)|n['\u2019]t)\b"
_JUST_DENIED = _NOT + r"(?: (?:be|as|a|an|answer|label|use))* ['\"`\u2018\u201c]?$"


@dataclass(frozen=True)
class Statement:
    """A rule, or a new label with any description."""

    text: str
    affirmed: frozenset[Tag] = frozenset()
    """The labels that it names without denying them."""
    denied: frozenset[Tag] = frozenset()
    is_plain: bool = True
    """Whether those two say all that it asks for."""
    is_rule: bool = True
    is_bare_name: bool = False
    condition: str = ""
    """The question to which the embedded model has said yes for this input."""

    @property
    def named(self) -> frozenset[Tag]:
        return self.affirmed | self.denied


def mentions_in(rule: str, task: Task) -> Statement:
    """The rule, with the task's labels that it names, as far as its English words tell."""
    text = _spaced(rule)
    named, affirmed = set(), set()
    # Longest first, so that "card payment fee" does not count as "card payment" too.
    for label in sorted(task.labels, key=lambda label: -len(label.name)):
        for name in (label.name, *map(str, label.former_values)):
            pattern = re.compile(rf"(?<!\w){re.escape(_spaced(name))}(?!\w)")
            for found in pattern.finditer(text):
                named.add(label.value)
                if not re.search(_JUST_DENIED, text[: found.start()]):
                    affirmed.add(label.value)
            text = pattern.sub("_", text)
    denied = named - affirmed
    negations = re.findall(rf"{_NOT}|\bor\b" if denied else _NOT, text)  # As in "not billing or bug".
    is_plain = len(affirmed) < 2 and len(negations) == len(denied)
    is_plain &= bool(named) and task.kind != "scale"  # A score may be a bound.
    return Statement(rule, frozenset(affirmed), frozenset(denied), is_plain)


def _spaced(text: str) -> str:
    return text.casefold().replace("_", " ")
