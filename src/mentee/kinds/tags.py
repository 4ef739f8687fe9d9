"""Any number of labels from a fixed set."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mentee.example import NO_TAGS, Example, LabelValue, checked_label, is_tag_set, label_key, tags_of
from mentee.kinds.base import Metrics, NumericValues, Pairs, ReplyParser
from mentee.kinds.choice import LabelEncoding, ListedKind, parse_list
from mentee.kinds.labels import HASH, TAG_SEPARATORS, new_texts, unbracketed
from mentee.kinds.parsing import TagChoices
from mentee.messages import notify
from mentee.models.base import Vectors
from mentee.models.request import Field
from mentee.task import Task
from mentee.util.statistics import overlap_f1
from mentee.util.text import excerpt


class TagEncoding(LabelEncoding):
    """A group for each tag, whose choices are absent and present."""

    is_binary = True

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.choices), 2

    def encode(self, label: LabelValue) -> list[int]:
        present = set(map(self.position, tags_of(label)))
        return [int(position in present) for position in range(len(self.choices))]

    def decode(self, picks: Sequence[int]) -> LabelValue:
        return checked_label([tag for tag, is_present in zip(self.choices, picks, strict=True) if is_present])

    def targets(self, truths: np.ndarray) -> Vectors:
        return truths.astype(np.float32)

    def decide(self, table: Vectors, needs_a_label: bool) -> np.ndarray:
        picks = super().decide(table, needs_a_label)
        if needs_a_label:
            picks[table[:, 1].argmax()] = 1
        return picks

    def probabilities(self, table: Vectors) -> dict[LabelValue, float]:
        return super().probabilities(table[None, :, 1])

    def table(self, probabilities: Mapping[LabelValue, float], width: int = 0) -> Vectors:
        (present,) = super().table(probabilities)
        return np.column_stack([1 - present, present])


class Tags(ListedKind):
    name = "tags"
    _encoding = TagEncoding
    lead = "Tags: "
    labels_heading = "Answer with all of these tags that apply:"
    json_placeholder = '["...", "..."]'
    metric_names = ("micro_f1", "macro_f1")
    main_metric = "micro_f1"
    metrics_note = "F1 over all tags together, and the mean of each tag's."

    def is_implied_by(self, examples: Sequence[Example]) -> bool:
        return any(is_tag_set(example.label) for example in examples)

    def normalise(self, task: Task, examples: Sequence[Example]) -> list[Example]:
        texts = new_texts(task, examples)
        used = (mark for mark in TAG_SEPARATORS if any(mark in text for text in texts))
        separator = next(used, None)
        hashed = sum(bool(HASH.search(text)) for text in texts)
        if separator and sum(separator in text for text in texts) < hashed:
            separator = None
        tagged = [replace(example, label=_split(task, example.label, separator)) for example in examples]
        tags = {tag for example in tagged for tag in tags_of(example.label or ())}
        new = [str(tag) for tag in tags if not task.label_for(tag)]
        unsplit = [tag for tag in new if set(tag) & set(TAG_SEPARATORS) or HASH.search(tag)]
        if unsplit:
            notify(f"Tags are split at {separator or '#'!r} only, so '{excerpt(min(unsplit))}' is one tag.")
        return tagged

    def reply_field(self, task: Task, options: Sequence[str] | None) -> Field:
        single = super().reply_field(task, options)
        return single if options else replace(single, items=len(task.labels))

    def render_json(self, task: Task, label: LabelValue, escape: Callable[[str], str]) -> object:
        return [escape(task.name_of(tag)) for tag in tags_of(label)]

    def parser(self, task: Task, options: Sequence[str] | None) -> ReplyParser:
        single = super().parser(task, options)
        return single if options else TagChoices(single.values)

    def confidence(self, label: LabelValue, probabilities: Mapping[LabelValue, float]) -> float:
        chosen = tags_of(label)
        return math.prod(p if tag in chosen else 1 - p for tag, p in probabilities.items())

    def possible_answers(self, task: Task, options: Sequence[str] | None) -> Sequence[LabelValue]:
        return options or [(tag,) for tag in task.values]

    def likeliest(self, probabilities: Mapping[LabelValue, float]) -> set[LabelValue]:
        return {tag for tag, probability in probabilities.items() if probability > 0.5}

    def uncertainty(self, confidence: float, probabilities: Mapping[LabelValue, float]) -> float:
        """The chance of any mistake."""
        return 1 - confidence

    def metrics(self, pairs: Pairs, numeric_values: NumericValues) -> Metrics:
        """Macro-F1 is over the tags that are in some truth or answer."""
        from sklearn.metrics import f1_score

        tags = list(dict.fromkeys(tag for pair in pairs for label in pair for tag in tags_of(label or ())))
        if not tags:
            return dict.fromkeys(self.metric_names)
        # With a spare column, scikit-learn does not take a single tag for two classes.
        truths, answers = (
            [[tag in tags_of(label or ()) for tag in (*tags, None)] for label in side]
            for side in zip(*pairs, strict=True)
        )
        score = partial(f1_score, truths, answers, labels=range(len(tags)))
        return {"micro_f1": float(score(average="micro")), "macro_f1": float(score(average="macro"))}

    def macro_f1(self, pairs: Pairs) -> float | None:
        return self.metrics(pairs, {})["macro_f1"]

    def row_score(self, truth: LabelValue, answer: LabelValue | None) -> float:
        answered, true = (Counter(map(label_key, tags_of(label or ()))) for label in (answer, truth))
        return 1.0 if answer == truth else overlap_f1(answered, true)

    def mistake_cost(
        self, truth: LabelValue, answer: LabelValue | None, costs: Mapping[LabelValue, float]
    ) -> float:
        true, answered = set(tags_of(truth)), set(tags_of(answer or ()))
        return sum(costs.get(tag, 1) for tag in true - answered) + len(answered - true)

    def _check_targets(self, task: Task) -> None:
        """Each tag may have its own."""


def _split(task: Task, label: LabelValue | None, separator: str | None) -> LabelValue | None:
    if label is None:
        return None
    if not isinstance(label, str) or task.label_for(label):
        return tags_of(label)
    listed = parse_list(label)
    if listed is not None:
        return listed
    inside = unbracketed(label)
    parts = inside.split(separator) if separator else HASH.split(inside)
    if inside != label:
        parts = [part.strip().strip('"') for part in parts]
    return checked_label([part for part in parts if label_key(part) not in ("", NO_TAGS)])
