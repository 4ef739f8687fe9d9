"""Gives a label its new name in the rules and critiques that name it."""

import re

from mentee.example import LabelValue, label_text
from mentee.task import rule_opening

_QUOTES = "\"'`‘“’”"
_ENDS_A_NAME = r"(?:when|if|unless|because|for|but|as|or|and|rather|instead|only|even|not|label)"


def reworded(text: str, old: LabelValue, new: LabelValue) -> str:
    """Make a rule or a critique that opens with one label open with another."""
    return text.replace(rule_opening(label_text(old)), rule_opening(label_text(new)))


def with_new_name(rule: str, old: str, new: str) -> str:
    """Replace a label's name wherever a rule uses it as a name: `not billing.`, but not `billing address`.

    A number, or a short word such as `no`, counts only at the rule's opening or in quotes.
    """
    name = re.escape(old)
    uses = [rf"(?<=^Answer ){name}(?= when)", rf"(?<=[{_QUOTES}]){name}(?=[.,]?[{_QUOTES}])"]
    if len(old) > 2 and any(map(str.isalpha, old)):
        uses.append(rf"(?<![\w-]){name}(?=$|[.,;:)!?](?!\w)| {_ENDS_A_NAME}\b)")
    return re.sub("|".join(uses), lambda _: new, rule, flags=re.IGNORECASE)


def holds_name(rule: str, name: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", rule, re.IGNORECASE))
