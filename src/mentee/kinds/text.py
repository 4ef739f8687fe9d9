"""Free text, such as a rewrite in a house style or a short answer."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from mentee.errors import InputError
from mentee.example import Example, Input, LabelValue, label_text
from mentee.kinds.base import Groups, Metrics, ReplyParser
from mentee.kinds.labels import Labels
from mentee.models.replies import Unusable, json_objects
from mentee.models.request import Field, estimate_tokens
from mentee.task import Task
from mentee.util.statistics import overlap_f1
from mentee.util.text import INVISIBLE_BREAK, excerpt, storable
from mentee.util.wording import argument

MAX_TEXT_LENGTH = 20_000

_MIN_TOKENS = 32


class TextParser:
    values: Mapping[str, LabelValue] = {}

    def read(self, reply: str) -> LabelValue:
        stated = next((found["answer"] for found in json_objects(reply) if "answer" in found), None)
        if stated is None and re.match(r'\W{0,10}(?:json)?\s*\{\s*"', reply):
            raise Unusable('it is not a JSON object with an "answer"')
        return self.read_value(reply if stated is None else stated)

    def read_value(self, value: Any) -> LabelValue:
        text = label_text(value) if isinstance(value, str | int | float) else ""
        text = storable(text).replace(INVISIBLE_BREAK, "").strip()
        if not text:
            raise Unusable("it holds no text")
        return text


class Text(Labels):
    name = "text"
    has_fixed_labels = False
    has_classes = False
    has_raters = False
    is_generated = True
    masks_labels = True
    input_tokens = 6000
    converts_to = ()
    lead = "Output: "
    metric_names: tuple[str, ...] = ("exact_match", "token_f1", "chrf")
    main_metric = "chrf"
    metrics_note = "Token F1 is the overlap of words with the right text, and chrF that of characters."
    can_self_train = False

    def normalise(self, task: Task, examples: Sequence[Example]) -> list[Example]:
        return [replace(example, label=_checked(example.label)) for example in examples]

    def resolve_repeats(self, task: Task, groups: Groups) -> Groups:
        return groups

    def form(self, task: Task) -> list[str]:
        return ["Answer each input with its output alone."]

    def reply_field(self, task: Task, options: Sequence[str] | None) -> Field:
        """The lessons show how long an answer may be, and whether it ends with its line."""
        longest = task.longest_label
        tokens = max(2 ** (2 * estimate_tokens(longest)).bit_length(), _MIN_TOKENS) if longest else 256
        return Field(
            "answer",
            lead=self.lead,
            closing="\n\n\n" if "\n" in longest else "\n",
            tokens=tokens,
            must_close=True,
        )

    def describe(self, task: Task, labelled: Sequence[tuple[Input | None, LabelValue]]) -> Task:
        texts = [label_text(label) for _, label in labelled]
        longest = max(texts, key=len, default="")
        return replace(task, longest_label=longest + "\n" * any("\n" in text for text in texts))

    def render(self, task: Task, label: LabelValue) -> str:
        return label_text(label)

    def render_json(self, task: Task, label: LabelValue, escape: Callable[[str], str]) -> object:
        return escape(label_text(label))

    def parser(self, task: Task, options: Sequence[str] | None) -> ReplyParser:
        return TextParser()

    def pool_raters(self, task: Task, examples: Sequence[Example]) -> tuple[list[Example], Metrics | None]:
        return list(examples), None

    def metrics(
        self,
        pairs: Sequence[tuple[LabelValue, LabelValue | None]],
        numeric_values: Mapping[LabelValue | None, float],
    ) -> Metrics:
        from sacrebleu.metrics.chrf import CHRF

        truths = [label_text(truth) for truth, _ in pairs]
        answers = ["" if answer is None else label_text(answer) for _, answer in pairs]
        if not pairs:
            return dict.fromkeys(self.metric_names)
        return {
            "exact_match": fmean(map(str.__eq__, truths, answers)),
            "token_f1": fmean(map(overlap_f1, map(_words, answers), map(_words, truths))),
            "chrf": CHRF().corpus_score(answers, [truths]).score / 100,
        }


def _words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+|[^\w\s]", text.casefold()))


def _checked(label: LabelValue | None) -> str | None:
    if isinstance(label, tuple | dict):
        other = argument("kind", "record" if isinstance(label, dict) else "tags")
        raise InputError(
            f"'{excerpt(label_text(label))}' is not a text. Use another {argument('task')} with {other}."
        )
    text = None if label is None else label_text(label).replace("\r\n", "\n")
    if text and len(text) > MAX_TEXT_LENGTH:
        raise InputError(
            f"The text '{excerpt(text)}' is over {MAX_TEXT_LENGTH:,} characters long. Shorten it."
        )
    return text
