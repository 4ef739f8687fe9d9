"""Critiques of the agent's answers. With the true answer at hand, they take no model."""

import tomllib
from enum import StrEnum
from functools import cache
from pathlib import Path

from mentee.agent.episode import Episode
from mentee.agent.scoring import YES_OR_NO, exact_match, normalised
from mentee.memory.records import Critique
from mentee.util.passages import sentences_of


class Mistake(StrEnum):
    TOO_LONG = "too_long"
    TOO_SHORT = "too_short"
    WRONG_KIND = "wrong_kind"
    STOPPED_EARLY = "stopped_early"
    MISREAD = "misread"


def mistake_in(episode: Episode, truth: str) -> Mistake | None:
    if exact_match(episode.answer or "", truth):
        return None
    answer, right = normalised(episode.answer or ""), normalised(truth)
    if answer and _holds(answer, right):
        return Mistake.TOO_LONG
    if answer and _holds(right, answer):
        return Mistake.TOO_SHORT
    if answer and _kind_of(answer) != _kind_of(right):
        return Mistake.WRONG_KIND
    if right not in YES_OR_NO and not evidence_for(episode, truth):
        return Mistake.STOPPED_EARLY
    return Mistake.MISREAD


def critique_of(mistake: Mistake, truth: str) -> Critique:
    wording = _wordings()[mistake]
    return Critique(truth, wording["reason"], wording["rule"])


def evidence_for(episode: Episode, truth: str) -> str:
    """Return the first sentence that the agent read and that holds the true answer, or else nothing."""
    right = normalised(truth)
    for passage in episode.passages if right not in YES_OR_NO else ():
        for sentence in sentences_of(passage.text, keeps_names=True):
            line = f"{passage.title}: {sentence}"
            if _holds(normalised(line), right):
                return line
    return ""


def _holds(text: str, words: str) -> bool:
    return f" {words} " in f" {text} "


def _kind_of(answer: str) -> str:
    if answer in YES_OR_NO:
        return "yes or no"
    return "number" if answer.replace(" ", "").isdigit() else "words"


@cache
def _wordings() -> dict[str, dict[str, str]]:
    return tomllib.loads((Path(__file__).with_name("templates") / "mistakes.toml").read_text("utf-8"))
