"""The answer to one input."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from mentee import messages
from mentee.example import Example, Input, LabelValue, label_key, tags_of
from mentee.memory.disputes import Dispute
from mentee.memory.records import Lesson
from mentee.messages import Surface
from mentee.models.base import Vectors
from mentee.models.errors import CallError, Failure, error_for
from mentee.models.request import Message
from mentee.record import FieldAnswer, RecordField
from mentee.usage import Usage

Status = Literal["answered", "abstained", "unusable", "failed"]
Decider = Literal["correction", "classifier", "probe", "model", "student"]


@dataclass(frozen=True)
class Influence:
    """How far one lesson moved the classifier's score for an answer.

    Attributes:
        lesson: The lesson.
        weight: What it added to the answer's log odds against the other answers. Below 0, it spoke against.
    """

    lesson: Lesson
    weight: float


@dataclass(frozen=True)
class Prediction:
    """The answer to one input, with what it was drawn from.

    Attributes:
        status: `"answered"`; `"abstained"` for lack of confidence; `"unusable"` if the model's reply held
            no label; or `"failed"` if there was no reply.
        label: The answer, if the status is `"answered"`.
        confidence: How likely the label is to be right. A strategy without a classifier gives the model's
            own probability, or None.
        reason: Why, in a sentence, if reasons were asked for.
        id: The example's id, or else its row number.
        input: The input as it was given.
        probabilities: The probability of each label, where they are known.
        lessons: Those in the prompt. If it had none, `auto` and the classifiers give those most like the
            input. The nearest is first.
        guidance: The rules in the prompt.
        strategy: The name of the strategy that answered.
        revision: The task's revision at that moment.
        usage: What the answer cost when it was made, even if this run took it from a journal.
        problem: Why there is no label. `error` is the same as a text.
        is_cut_off: Whether the reply ran out of tokens.
        can_retry: Whether asking again may give an answer.
        notices: Anything else to know, such as that lessons were clipped to fit the model's window.
            `notice` is the same as a text.
        prompt: The messages that the model was sent, if it was asked.
        reply: What the model wrote.
        failure: Why the call failed, as a value for a program.
        parent: The label's parent, if the guide gives it one. It is the `label` too where only the parent
            reaches the confidence that was asked for.
        rules: The written or pinned rules that the model was shown.
        fields: For a record, each field's value, confidence and place in the input.
        unfamiliar: Whether the input is unlike every lesson, so that no measured accuracy holds for it.
        vector: The embedding of an input that is unfamiliar or in doubt, by which new topics are found.
        decided_by: `"correction"` if people labelled this very input, `"model"` if the model was asked and
            its answer stands, or else `"classifier"`, `"probe"` or `"student"`. None if the row failed.
        disputed: Whether people gave this input different labels. The confidence is then a share of votes.
        influences: With `explain`, the lessons that moved the classifier most, for and then against.
        by_rule: Whether a written rule or a new label decided the answer. It is not set for a record.
    """

    status: Status
    label: LabelValue | None = None
    confidence: float | None = None
    reason: str | None = None
    id: str | int | None = None
    input: Input = field(default="", repr=False)
    probabilities: Mapping[LabelValue, float] | None = field(default=None, repr=False)
    lessons: tuple[Lesson, ...] = field(default=(), repr=False)
    guidance: tuple[str, ...] = field(default=(), repr=False)
    strategy: str = ""
    revision: int = field(default=0, repr=False)
    usage: Usage = field(default=Usage(), repr=False)
    problem: messages.Message | None = None
    is_cut_off: bool = field(default=False, repr=False)
    can_retry: bool = field(default=False, repr=False)
    notices: tuple[messages.Message, ...] = field(default=(), repr=False)
    prompt: tuple[Message, ...] = field(default=(), repr=False)
    reply: str | None = field(default=None, repr=False)
    failure: Failure | None = field(default=None, repr=False)
    parent: LabelValue | None = field(default=None, repr=False)
    rules: tuple[str, ...] = field(default=(), repr=False)
    fields: Mapping[str, FieldAnswer] | None = field(default=None, repr=False)
    unfamiliar: bool = field(default=False, repr=False)
    vector: Vectors | None = field(default=None, repr=False, compare=False)
    decided_by: Decider | None = field(default=None, repr=False)
    disputed: bool = field(default=False, repr=False)
    influences: tuple[Influence, ...] = field(default=(), repr=False)
    by_rule: bool = field(default=False, repr=False)

    @property
    def error(self) -> str | None:
        """Why there is no label, in words for a person."""
        return error_of(self, "python")

    @property
    def notice(self) -> str | None:
        """Anything else to know, in words for a person."""
        return notice_of(self, "python")

    def to_dict(self, explain: bool = False, surface: Surface = "python") -> dict[str, Any]:
        """The prediction as `mentee predict --json` prints it.

        Args:
            explain: Adds the lessons, their influences, the guidance, the prompt and the reply.
            surface: Whom the error and the notice are worded for.
        """
        summary: dict[str, Any] = {
            "id": self.id,
            "input": self.input,
            "status": self.status,
            "label": self.label,
            "confidence": self.confidence,
            "lessons": [lesson.id for lesson in self.lessons],
            "error": error_of(self, surface),
            "failure": self.failure and self.failure.value,
            "probabilities": self.probabilities,
            "reason": self.reason,
            "strategy": self.strategy,
            "decided_by": self.decided_by,
            "unfamiliar": self.unfamiliar,
            "disputed": self.disputed,
            "revision": self.revision,
            "notice": notice_of(self, surface),
            "usage": self.usage.to_dict(),
            "rules": self.rules,
            "by_rule": self.by_rule,
        }
        if self.fields:
            summary["fields"] = {name: asdict(answer) for name, answer in self.fields.items()}
        if self.parent is not None:
            summary["parent"] = self.parent
        if explain:
            summary |= {"guidance": self.guidance, "prompt": self.prompt, "reply": self.reply}
            summary["lesson_details"] = [lesson.to_dict() for lesson in self.lessons]
            summary["influences"] = [one.lesson.to_dict() | {"weight": one.weight} for one in self.influences]
        return summary


def error_of(prediction: Prediction, surface: Surface) -> str | None:
    return prediction.problem.render(surface) if prediction.problem else None


def notice_of(prediction: Prediction, surface: Surface) -> str | None:
    return " ".join(notice.render(surface) for notice in prediction.notices) or None


def with_notice(prediction: Prediction, cause: str | None) -> Prediction:
    return (
        replace(prediction, notices=(*prediction.notices, messages.Message(cause))) if cause else prediction
    )


def as_disputed(prediction: Prediction, dispute: Dispute | None) -> Prediction:
    """A correction's answer, which is only as sure as the share of people who gave it."""
    if dispute is None:
        return prediction
    labels = [vote.label for vote in dispute.votes]

    def share(has: Callable[[Any], bool]) -> float:
        return sum(map(has, labels)) / len(labels)

    def of_tag(tag: LabelValue) -> float:
        return share(lambda label: label_key(tag) in map(label_key, tags_of(label)))

    def of_field(name: str, answer: FieldAnswer) -> FieldAnswer:
        return replace(answer, confidence=share(lambda record: record.get(name) == answer.value))

    fields, probabilities = prediction.fields, prediction.probabilities
    disputed = replace(
        prediction,
        disputed=True,
        confidence=dispute.support,
        probabilities=probabilities and {tag: of_tag(tag) for tag in probabilities},
        fields=fields and {name: of_field(name, answer) for name, answer in fields.items()},
    )
    return with_notice(disputed, "People disagree on this input, and nobody has settled it.")


def failed(example: Example, strategy: str, error: CallError) -> Prediction:
    return Prediction(
        "failed",
        id=example.id,
        input=example.input,
        strategy=strategy,
        problem=error.message,
        can_retry=error.can_retry,
        failure=error.failure,
    )


def raise_if_failed(prediction: Prediction) -> None:
    if prediction.failure and prediction.problem:
        raise error_for(prediction.failure, prediction.problem.cause, prediction.problem.fix)


def probabilities_of(prediction: Prediction) -> Mapping[LabelValue, float]:
    """Its probabilities, or else 1 for its label or for each of its tags."""
    if prediction.probabilities:
        return prediction.probabilities
    return {} if prediction.label is None else dict.fromkeys(tags_of(prediction.label), 1.0)


def reworded(prediction: Prediction, asked: Example, wanted: Example) -> Prediction:
    """The answer to `asked` in the words of `wanted`, which differs only by masks and field names."""
    if asked is wanted:
        return prediction
    options: dict[Any, LabelValue] = dict(zip(asked.options or (), wanted.options or (), strict=False))
    probabilities = prediction.probabilities
    if probabilities:
        probabilities = {options.get(label, label): p for label, p in probabilities.items()}
    label = options.get(prediction.label, prediction.label)
    return replace(prediction, id=wanted.id, input=wanted.input, label=label, probabilities=probabilities)


def cell_names(with_reason: bool, fields: Sequence[RecordField] = ()) -> list[str]:
    """The columns that are added to the user's rows."""
    answer = [f"prediction_{field.name}" for field in fields] or ["prediction"]
    answer += [f"confidence_{field.name}" for field in fields if field.choices]
    names = [*answer, "confidence", "status", "error"]
    reason = "prediction_explanation" if "prediction_reason" in answer else "prediction_reason"
    return [*names, *[reason] * with_reason, "notice", "decided_by", "revision"]


def cells_of(prediction: Prediction, surface: Surface) -> dict[str, Any]:
    """The cells that are added to a row. One without an answer lacks those of a record's fields."""

    def rounded(confidence: float | None) -> float | None:
        return confidence and round(confidence, 4)

    cells = {
        "prediction": prediction.label,
        "confidence": rounded(prediction.confidence),
        "status": prediction.status,
        "error": error_of(prediction, surface),
        "notice": notice_of(prediction, surface),
        "decided_by": prediction.decided_by,
        "revision": prediction.decided_by and prediction.revision,
        "prediction_reason": prediction.reason,
        "prediction_explanation": prediction.reason,
    }
    for name, answer in (prediction.fields or {}).items():
        value = tuple(answer.value) if isinstance(answer.value, list) else answer.value
        cells |= {f"prediction_{name}": value, f"confidence_{name}": rounded(answer.confidence)}
    return cells
