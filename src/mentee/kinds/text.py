"""The kinds whose answer the model writes, and the plainest of them: free text, such as a rewrite."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from statistics import fmean
from typing import Any

from mentee.errors import InputError
from mentee.example import Example, Input, LabelValue, as_text, label_text
from mentee.kinds.base import (
    Kind,
    Metrics,
    NumericValues,
    Pairs,
    ReplyParser,
    another_task_of,
    reason_fields,
)
from mentee.masking import masked, unknown_placeholders
from mentee.messages import notify
from mentee.models.replies import Unusable, check_backslashes, json_objects
from mentee.models.request import Field, estimate_tokens
from mentee.models.templates import as_given
from mentee.task import Task
from mentee.util.statistics import overlap_f1
from mentee.util.text import counted, excerpt, storable, trimmed, words_of

MAX_TEXT_LENGTH = 20_000

_MIN_TOKENS = 32
_GENERAL_OPENING = "When the input"
# At most a line of introduction and a fence. Any other text around an object may be a part of the answer.
_ONLY_JSON = re.compile(r"(?:[^\n{]*[:.!])?\s*+(?:```)?(?:json)?\s*+\{.*\}\s*+(?:```)?", re.S | re.I)


class TextParser:
    values: Mapping[str, LabelValue] = {}

    def read(self, reply: str) -> LabelValue:
        stated = [found["answer"] for found in json_objects(reply, Decimal) if "answer" in found]
        if len(stated) == 1 and _ONLY_JSON.fullmatch(reply.strip()):
            return self.read_value(stated[0])
        if stated or re.match(r'\W{0,10}(?:json)?\s*\{\s*"', reply) or re.search(r'\{\s*"answer"', reply):
            raise Unusable('it is not one JSON object with an "answer"')
        return self.read_value(reply)

    def read_value(self, value: Any) -> LabelValue:
        value = str(value) if isinstance(value, Decimal) else value
        text = trimmed(as_given(storable(label_text(value)))) if isinstance(value, str | int | float) else ""
        if not text:
            raise Unusable("it holds no text")
        return text


class GeneratedKind(Kind):
    """Its answers may copy from their inputs, personal data included."""

    input_tokens = 6000
    lessons_to_an_input = 10

    def masked(self, task: Task, example: Example) -> Example:
        return masked(example, task.settings.mask, label_too=True)

    def refuse_doubtful(self, task: Task, examples: Sequence[Example], is_kind_stated: bool) -> None:
        masks = task.settings.mask
        rows = (self.masked(task, example) for example in examples if masks)
        found = [one for row in rows for one in unknown_placeholders(row.label or "", row.input, masks)[:1]]
        if found:
            notify(
                f"In {counted(len(found), 'row')}, the answer has a masked value that the input lacks. It is "
                f"kept as {found[0]}, and an answer that copies that is unusable.",
                "If the value is not personal, teach a new task with a mask whose pattern spares it.",
            )

    def has_choices(self, task: Task) -> bool:
        return any(field.choices for field in task.fields)

    def check_reply(self, task: Task, reply: str, input: Input, shown: Sequence[LabelValue]) -> None:
        if unknown := unknown_placeholders(reply, input, task.settings.mask):
            raise Unusable(f"it holds {unknown[0]}, a masked value that is not in the input")
        sources = "\n".join([as_text(input), *_texts_in(list(shown))])
        for text in _texts_in(list(json_objects(reply))):
            check_backslashes(text, sources)

    def row_score(self, truth: LabelValue, answer: LabelValue | None) -> float:
        return 1.0 if answer == truth else self.metrics([(truth, answer)], {})[self.main_metric] or 0.0

    def critique_fields(self, name: str, writes_json: bool) -> tuple[Field, ...]:
        """There is no choice to hold the critic to, so the embedded model does not restate the answer."""
        restated = Field("correct_answer", lead="Correct answer: ", tokens=estimate_tokens(name))
        return (*[restated] * writes_json, *reason_fields("The input", _GENERAL_OPENING))

    def rule_openings(self, task: Task, answers: Iterable[tuple[LabelValue, LabelValue | None]]) -> list[str]:
        return [_GENERAL_OPENING, "Always", "Never", _GENERAL_OPENING]

    def figure_names(self, task: Task) -> list[str]:
        return [*super().figure_names(task), "score"]


class Text(GeneratedKind):
    name = "text"
    lead = "Output: "
    metric_names = ("exact_match", "token_f1", "chrf")
    main_metric = "chrf"
    metrics_note = "Token F1 is the overlap of words with the right text, and chrF that of characters."

    def normalise(self, task: Task, examples: Sequence[Example]) -> list[Example]:
        return [replace(example, label=_checked(example.label)) for example in examples]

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
            has_lines="\n" in longest or not longest,
        )

    def needs_whole_input(self, task: Task) -> bool:
        return True

    def grounded(self, task: Task, label: LabelValue, input: Input) -> LabelValue:
        """A line that the prompt quoted, lest it be read as a heading, is given back as the input has it."""
        text = label_text(label)
        for line in re.findall(r"(?m)^> [ \t]*[\w ]+:", text):
            if f"\n{line[2:]}" in as_text(input) and line not in as_text(input):
                text = text.replace(line, line[2:])
        return text

    def describe(self, task: Task, labelled: Iterable[tuple[Input | None, LabelValue]]) -> Task:
        texts = [label_text(label) for _, label in labelled]
        longest = max(texts, key=len, default="")
        return replace(task, longest_label=longest + "\n" * any("\n" in text for text in texts))

    def parser(self, task: Task, options: Sequence[str] | None) -> ReplyParser:
        return TextParser()

    def metrics(self, pairs: Pairs, numeric_values: NumericValues) -> Metrics:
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
    return Counter(words_of(text.casefold()))


def _texts_in(value: object) -> Iterator[str]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str):
            yield value


def _checked(label: LabelValue | None) -> str | None:
    if isinstance(label, tuple | dict):
        other = "record" if isinstance(label, dict) else "tags"
        raise InputError(f"'{excerpt(label_text(label))}' is not a text.", another_task_of(other))
    text = None if label is None else label_text(label).replace("\r\n", "\n")
    if text and len(text) > MAX_TEXT_LENGTH:
        raise InputError(
            f"The text '{excerpt(text)}' is over {MAX_TEXT_LENGTH:,} characters long.", "Shorten it."
        )
    return text
