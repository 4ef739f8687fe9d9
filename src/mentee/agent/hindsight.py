"""The advisor looks back on a failed episode with the true answer, and says what should have been done."""

from dataclasses import dataclass

from mentee.agent.episode import SEEK_ADVICE, Episode, GivenAdvice, Step
from mentee.agent.paraphrases import names_in
from mentee.agent.role_client import RoleClient
from mentee.agent.scoring import normalised
from mentee.core.prompts import as_line
from mentee.models.calls.run import Run
from mentee.models.request import Field


@dataclass(frozen=True)
class Hindsight:
    position: int
    """That of the step which went wrong."""
    advice: str

    def replay_of(self, episode: Episode) -> Episode:
        """Return the episode as it would stand had the agent been given this advice in place of that step."""
        advised = Step(SEEK_ADVICE, advice=GivenAdvice(self.advice, "unsure"), is_free=True)
        return Episode(episode.question, steps=[*episode.steps[: self.position], advised])


async def look_back(client: RoleClient, run: Run, episode: Episode, truth: str) -> Hindsight | None:
    """Returns None if the advice gives the answer away, or is about this question alone."""
    numbers = [
        str(number) for number, step in enumerate(episode.steps, 1) if step.action and not step.is_free
    ]
    if not numbers:
        return None
    fields = (
        Field("step", tuple(numbers), lead="Action: "),
        Field("advice", lead="\nAdvice: ", openings=("When the question",), tokens=40),
    )
    trajectory = client.describe(episode.question.text, episode.steps)
    written = await client.ask(
        run, episode, "hindsight", fields, trajectory=trajectory, truth=as_line(truth), steps=numbers
    )
    if not written or not is_general(written["advice"], episode.question.text, truth):
        return None
    return Hindsight(int(written["step"]) - 1, written["advice"])


def is_general(advice: str, question: str, truth: str) -> bool:
    words, answer = normalised(advice), normalised(truth)
    if answer in ("yes", "no"):  # "Say yes or no" gives nothing away.
        words = words.replace("yes or no", "").replace("yesorno", "").replace("yesno", "")
    names = {normalised(name) for name in names_in(question) | names_in(f"is {truth}")}
    return bool(words) and f" {answer} " not in f" {words} " and names.isdisjoint(words.split())
