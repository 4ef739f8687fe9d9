"""Exact match and F1, as HotpotQA defines them. Of several true answers, the nearest counts."""

import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mentee.agent.questions import Row, truths_of
from mentee.errors import InputError
from mentee.example import field_text
from mentee.util.statistics import mean_interval, overlap_f1
from mentee.util.text import UNSPACED

YES_OR_NO = ("yes", "no")

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_ALL_OR_NOTHING = (*YES_OR_NO, "noanswer")


def normalised(text: str) -> str:
    return " ".join(re.sub(r"\b(?:a|an|the)\b", " ", text.lower().translate(_WITHOUT_PUNCTUATION)).split())


def exact_match(answer: str, truth: str) -> bool:
    return normalised(answer) == normalised(truth)


def f1(answer: str, truth: str) -> float:
    answer, truth = normalised(answer), normalised(truth)
    if answer != truth and (answer in _ALL_OR_NOTHING or truth in _ALL_OR_NOTHING):
        return 0.0
    return overlap_f1(Counter(_WORD.findall(answer)), Counter(_WORD.findall(truth)))


def sara_f1(answer: str, truth: str) -> float:
    """Return SARA's F1, which splits on spaces and keeps punctuation and articles."""
    return overlap_f1(Counter(answer.lower().split()), Counter(truth.lower().split()))


@dataclass(frozen=True)
class Scored:
    key: str
    em: float
    f1: float
    level: str | None
    sought_advice: bool
    is_missing: bool = False
    """The provider failed, which is not a wrong answer."""
    is_corrected: bool = False
    """The agent was shown a correction, so its answer says nothing of its skill."""

    @property
    def counts(self) -> bool:
        return not (self.is_missing or self.is_corrected)


def score_rows(rows: Sequence[Row], measure: Callable[[str, str], float] = f1) -> list[Scored]:
    if not any(key in row for row in rows for key in ("resp_answer", "seekadvice")):
        raise InputError(
            'No row has a "resp_answer".', "Score the output of 'mentee agent run', or SARA's results."
        )
    scored = []
    for number, row in enumerate(rows, 1):
        if not (truths := truths_of(row)):
            raise InputError(
                f'Row {number} has no true "answer" to score against.', "Give the answers with --gold."
            )
        answer = field_text(row.get("resp_answer"))
        scored.append(
            Scored(
                key=field_text(row.get("_id", row.get("id", row.get("question", number)))),
                em=any(exact_match(answer, truth) for truth in truths),
                f1=max(measure(answer, truth) for truth in truths),
                level=field_text(row.get("level")) or None,
                sought_advice=row.get("seekadvice") in (True, "true", "True"),
                is_missing=row.get("ended") == "failed",
                is_corrected=bool(row.get("correction_id")),
            )
        )
    return scored


def summarise(scored: Sequence[Scored]) -> dict[str, Any]:
    answered = [row for row in scored if row.counts]
    levels = sorted(
        {row.level for row in answered if row.level},
        key=lambda level: ("easy", "medium", "hard", level).index(level),
    )
    return _means(answered) | {
        "failed": sum(row.is_missing for row in scored),
        "corrected": sum(row.is_corrected and not row.is_missing for row in scored),
        "by_level": {level: _means([row for row in answered if row.level == level]) for level in levels},
        "advice_sought": _means([row for row in answered if row.sought_advice]),
    }


def compare(first: Sequence[Scored], second: Sequence[Scored]) -> dict[str, Any]:
    """Return the first run's gain over the second, on the questions that both answered."""
    others = {row.key: row for row in second if row.counts}
    pairs = [(row, others[row.key]) for row in first if row.key in others and row.counts]
    if not pairs:
        raise InputError("The two runs have no question in common.", "Compare runs on the same questions.")
    gains: dict[str, Any] = {"n": len(pairs)}
    for measure in ("em", "f1"):
        differences = [getattr(row, measure) - getattr(other, measure) for row, other in pairs]
        gains |= {measure: sum(differences) / len(pairs), f"{measure}_interval": mean_interval(differences)}
    return gains


def _means(rows: Sequence[Scored]) -> dict[str, Any]:
    size = len(rows)
    return {"n": size} | {
        name: sum(getattr(row, name) for row in rows) / size if size else None for name in ("em", "f1")
    }
