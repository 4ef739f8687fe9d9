"""Finds the labels that a rule speaks of."""

import re
from dataclasses import dataclass

from mentee.example import Tag
from mentee.task import Task

_NEGATION = r"(?:\b(?:never|not|no longer|nor|than|instead of)|n't)(?: (?:be|as|a|an|answer|label|use))*\W*$"


@dataclass(frozen=True)
class Mentions:
    named: frozenset[Tag]
    affirmed: frozenset[Tag]
    """Those that it names without denying them."""

    @property
    def target(self) -> Tag | None:
        """The label that the rule asks for, if there is just one."""
        return next(iter(self.affirmed)) if len(self.affirmed) == 1 else None


def mentions_in(rule: str, task: Task) -> Mentions:
    text = _spaced(rule)
    named, affirmed = set(), set()
    # Longest first, so that "card payment fee" does not count as "card payment" too.
    for label in sorted(task.labels, key=lambda label: -len(label.name)):
        for name in (label.name, *map(str, label.former_values)):
            pattern = re.compile(rf"(?<!\w){re.escape(_spaced(name))}(?!\w)")
            for found in pattern.finditer(text):
                named.add(label.value)
                if not re.search(_NEGATION, text[: found.start()]):
                    affirmed.add(label.value)
            text = pattern.sub("_", text)
    return Mentions(frozenset(named), frozenset(affirmed))


def _spaced(text: str) -> str:
    return text.casefold().replace("_", " ")
