"""What a run keeps of one model on one split. It holds no dataset text, so it can be shared."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import pydantic

from mentee.example import LabelValue
from mentee.prediction.prediction import Prediction
from mentee.usage import Usage

RIGHT, WRONG, UNUSABLE, CUT_OFF, FAILED = "rwucf"
DONE, REFUSED = "dx"
UNKNOWN_USAGE = Usage(cost=None)
"""For answers that were read from a file that does not say what they used."""


class Tally(pydantic.BaseModel):
    outcomes: Annotated[str, pydantic.Field(pattern="^[rwucfdx]*$")]
    """There is a letter for each row: right, wrong, unusable, cut off, failed, or x if it was refused.

    A critique or guidance that was written has d, for done.
    """
    usage: Usage = Usage()

    @classmethod
    def of(cls, outcomes: Sequence[str], usage: Usage) -> "Tally":
        # Sums of floats depend on the order in which replies came.
        cost = None if usage.cost is None else round(usage.cost, 9)
        return cls(
            outcomes="".join(outcomes), usage=replace(usage, cost=cost, seconds=round(usage.seconds, 1))
        )

    @property
    def scored(self) -> int:
        return len(self.outcomes) - self.outcomes.count(FAILED) - self.outcomes.count(REFUSED)

    @property
    def is_informative(self) -> bool:
        """A figure from a part of the rows could not be compared with one from all."""
        return self.scored > 0 and self.outcomes.count(FAILED) <= len(self.outcomes) / 20

    @property
    def is_complete(self) -> bool:
        return FAILED not in self.outcomes


class Cell(pydantic.BaseModel):
    model: str
    is_reasoning: bool = False
    dataset: str
    split: str
    repeat: int = 1
    train: int
    test: int
    learning: dict[str, Tally] = {}  # By stage.
    answers: dict[str, Tally] = {}  # By variant.
    seconds: float = 0.0

    def over(self, earlier: "Cell | None") -> "Cell":
        """Merge this over an earlier result. What was finished is never replaced by what is not."""

        def merged(old: dict[str, Tally], new: dict[str, Tally]) -> dict[str, Tally]:
            return old | {
                name: tally
                for name, tally in new.items()
                if tally.is_complete or not (name in old and old[name].is_complete)
            }

        if earlier is None:
            return self
        learning, answers = merged(earlier.learning, self.learning), merged(earlier.answers, self.answers)
        return self.model_copy(update={"learning": learning, "answers": answers})


def outcome_of(prediction: Prediction, truth: LabelValue) -> str:
    if prediction.status == "failed":
        return FAILED if prediction.can_retry else REFUSED
    if prediction.label is None:
        return CUT_OFF if prediction.is_cut_off else UNUSABLE
    return RIGHT if prediction.label == truth else WRONG
