"""One label from a fixed set."""

import re
from collections import Counter
from collections.abc import Sequence

from mentee.errors import InputError
from mentee.example import Example, LabelValue, label_key
from mentee.kinds.base import TASK, Groups, Metrics, NumericValues, Pairs, add_kind
from mentee.kinds.choice import ListedKind, parse_list
from mentee.kinds.raters import agreement, by_input, pooled
from mentee.messages import Fix, option
from mentee.task import Task
from mentee.util.statistics import cohen_kappa, macro_f1
from mentee.util.text import excerpt

TAG_SEPARATORS = "|;,\n"
HASH = re.compile(r"(?<=\S)#(?=[^\s#])")
"""How doccano joins tags. It leaves C# and #topic whole."""


class Labels(ListedKind):
    name = "labels"
    converts_to: tuple[str, ...] = ("scale",)
    lead = "Label: "
    labels_heading = "Answer with one of these labels:"
    metric_names: tuple[str, ...] = ("kappa",)
    metrics_note = "Cohen's kappa is the agreement with the true labels beyond chance."

    def refuse_doubtful(self, task: Task, examples: Sequence[Example], is_kind_stated: bool) -> None:
        known = [label.name for label in task.labels]
        doubtful = not is_kind_stated and _looks_like_tags(sorted(set(new_texts(task, examples))), known)
        if doubtful:
            as_tags = (TASK, option("kind", "tags", client="tags as the kind of answer"))
            start, parts = ("use another {} with {}", as_tags) if task.labels else ("{}", (add_kind("tags"),))
            raise InputError(
                f"Labels such as '{excerpt(doubtful)}' look like several tags.",
                Fix("If they are, " + start + "; to take each as one label, {}.", *parts, add_kind("labels")),
            )

    def pool_raters(self, task: Task, examples: Sequence[Example]) -> tuple[list[Example], Metrics | None]:
        rows = pooled(task, examples)
        return (rows, agreement(task, by_input(examples))) if rows else (list(examples), None)

    def agreement(self, task: Task, groups: Groups) -> Metrics | None:
        if all(len(group) == 1 for group in groups.values()):
            return None
        return self.pool_raters(task, [row for group in groups.values() for row in group])[1]

    def check_guide(self, task: Task) -> None:
        """Labels may have parents and targets."""

    def has_one_answer(self, task: Task) -> bool:
        return len(task.labels) == 1

    def figure_names(self, task: Task) -> list[str]:
        return ["accuracy", "macro_f1", "kappa", *(("tpr", "tnr") if len(task.labels) <= 2 else ())]

    def metrics(self, pairs: Pairs, numeric_values: NumericValues) -> Metrics:
        return {"kappa": cohen_kappa(pairs)}

    def macro_f1(self, pairs: Pairs) -> float | None:
        return macro_f1(pairs) if pairs else None

    def confusions(self, pairs: Pairs) -> Counter[tuple[LabelValue, LabelValue]]:
        return Counter((truth, answer) for truth, answer in pairs if answer is not None and answer != truth)


def new_texts(task: Task, examples: Sequence[Example]) -> list[str]:
    """The examples' labels that are texts, and that the task does not know."""
    labels = (example.label for example in examples)
    return [label for label in labels if isinstance(label, str) and not task.label_for(label)]


def unbracketed(text: str) -> str:
    """The inside of a list that is written without quotes, such as [a, b] or PostgreSQL's {a,b}."""
    found = re.fullmatch(r"\[([^\[\]]*)\]|\{([^{}:]*)\}", text)
    return text if found is None else found[1] or found[2] or ""


def _looks_like_tags(labels: Sequence[str], known: Sequence[str]) -> str | None:
    """A label that is a list, or whose parts are labels of their own or recur in other company."""
    for label in labels:
        if parse_list(label) is not None or ("," in label and unbracketed(label) != label):
            return label
    for separator in TAG_SEPARATORS:
        parts_by_label = {label: _parts(label, separator) for label in labels}
        uses = Counter(part for parts in parts_by_label.values() for part in parts)
        uses.update(map(label_key, known))
        for label, parts in parts_by_label.items():
            has_recurring_part = any(uses[part] > 1 for part in parts)
            if len(parts) > 1 and (separator in "|;" or has_recurring_part):
                return label
    return _joined_by_hashes(labels, known)


def _joined_by_hashes(labels: Sequence[str], known: Sequence[str]) -> str | None:
    """A # is often a part of a name, so it takes more evidence."""
    whole = set(map(label_key, (*labels, *known)))
    parts_by_label = {label: set(map(label_key, HASH.split(label))) for label in labels}
    uses = Counter(part for parts in parts_by_label.values() for part in parts)
    for label, parts in parts_by_label.items():
        if len(parts) > 1 and (parts & whole or all(uses[part] > 1 for part in parts)):
            return label
    return None


def _parts(label: str, separator: str) -> set[str]:
    return {label_key(part) for part in label.split(separator) if part.strip()}
