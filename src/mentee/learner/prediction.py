"""The answer to one input."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from mentee.example import Example, Input, LabelValue, tags_of
from mentee.memory.records import Lesson
from mentee.models.request import Message
from mentee.usage import Usage

Status = Literal["answered", "abstained", "unusable", "failed"]


@dataclass(frozen=True)
class Prediction:
    status: Status
    """`unusable`: the reply held no label. `failed`: there was no reply. Either way `error` says why."""
    label: LabelValue | None = None
    confidence: float | None = None
    """How likely the label is to be right. Outside `auto` and `no_llm`, the model's own figure or None."""
    reason: str | None = None
    """If one was asked for."""
    id: str | int | None = None
    input: Input = field(default="", repr=False)
    probabilities: Mapping[LabelValue, float] | None = field(default=None, repr=False)
    lessons: tuple[Lesson, ...] = field(default=(), repr=False)
    """Nearest first: those in the prompt, or those most like the input if the classifier answered alone."""
    guidance: tuple[str, ...] = field(default=(), repr=False)
    strategy: str = ""
    revision: int = field(default=0, repr=False)
    usage: Usage = field(default=Usage(), repr=False)
    """What the answer cost when it was made, even if this run took it from the journal."""
    error: str | None = None
    is_cut_off: bool = field(default=False, repr=False)
    can_retry: bool = field(default=False, repr=False)
    """Whether asking again may give an answer."""
    notice: str | None = field(default=None, repr=False)
    """What else to know, such as that lessons were clipped to fit the model's window."""
    prompt: tuple[Message, ...] = field(default=(), repr=False)
    reply: str | None = field(default=None, repr=False)

    @property
    def _shares(self) -> Mapping[LabelValue, float]:
        """The probabilities, or else 1 for the label or each of the tags."""
        return self.probabilities or dict.fromkeys(() if self.label is None else tags_of(self.label), 1.0)

    @property
    def _cells(self) -> dict[str, Any]:
        """What is added to the user's row."""
        values = (
            self.label,
            self.confidence and round(self.confidence, 4),
            self.status,
            self.error,
            self.reason,
        )
        return dict(zip(cell_names(with_reason=True), values, strict=True))

    def _unmasked(self, asked: Example, own: Example) -> "Prediction":
        """The answer to `asked` in the words of `own`, which differs from it only by masking."""
        if asked is own:
            return self
        options: dict[Any, LabelValue] = dict(zip(asked.options or (), own.options or (), strict=False))
        shares = self.probabilities and {
            options.get(it, it): share for it, share in self.probabilities.items()
        }
        return replace(
            self, id=own.id, input=own.input, label=options.get(self.label, self.label), probabilities=shares
        )

    def to_dict(self, explain: bool = False) -> dict[str, Any]:
        """As `mentee predict --json` prints it."""
        summary: dict[str, Any] = {
            "id": self.id,
            "input": self.input,
            "status": self.status,
            "label": self.label,
            "confidence": self.confidence,
            "lessons": [lesson.id for lesson in self.lessons],
            "error": self.error,
            "probabilities": self.probabilities,
            "reason": self.reason,
            "strategy": self.strategy,
            "revision": self.revision,
            "notice": self.notice,
            "usage": self.usage.to_dict(),
        }
        if explain:
            summary |= {"guidance": self.guidance, "prompt": self.prompt, "reply": self.reply}
            summary["lesson_details"] = [lesson.to_dict() for lesson in self.lessons]
        return summary


def cell_names(with_reason: bool) -> list[str]:
    return ["prediction", "confidence", "status", "error", *(["prediction_reason"] if with_reason else [])]
