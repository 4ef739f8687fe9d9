"""`mentee demo`. Every answer, critique and figure that it shows is computed as it runs."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.exits import partly_done
from mentee.cli.groups import RunFlags
from mentee.cli.opening import open_learner
from mentee.cli.printing import say, say_lesson
from mentee.util.text import counted

if TYPE_CHECKING:
    from mentee import Evaluation, Example, Learner
    from mentee.learning.report import LearningReport

_DATA = Path(__file__).parent.parent / "demo"
_COMPARED = {"zero_shot": "The model alone", "no_llm": "The free classifier alone", "auto": "auto"}
# Enough to show one. The default takes a minute or two longer.
_CRITIQUES = 3
_CORRECTED = "My bike was stolen. Can you find its frame number for the police?"
_CORRECT_LABEL = "accounts"
_SIMILAR = (
    "Someone stole my bike, and the police want the frame number.",
    "Thieves took my bike last night. Do you still have its details?",
)


def demo(
    model: flag.Model = None,
    memory: Annotated[
        str | None, typer.Option(metavar="PATH", help="Keep what is learned here, as the task 'demo'.")
    ] = None,
    embedder: flag.Embedder = None,
    max_cost: flag.MaxCost = None,
    max_calls: flag.MaxCalls = None,
) -> None:
    """Watch a model learn a shop's house rules. No key is needed."""
    from mentee import read_examples

    say(
        "A bike shop routes messages to four teams, by house rules that no model could guess:\n"
        "the warehouse takes anything about batteries, say, and accounts takes rentals.\n"
        "The model is never told those rules. The messages and labels are model-written.\n"
    )
    train, test = (read_examples(_DATA / name) for name in ("train.csv", "test.csv"))
    with tempfile.TemporaryDirectory() as scratch:
        location = memory or str(Path(scratch, "demo.mentee"))
        run = RunFlags(location, "demo", model, embedder=embedder, max_cost=max_cost, max_calls=max_calls)
        with open_learner(run) as learner:
            learner.learn(guide=_DATA / "guide.toml", max_critiques=0)
            _show_before(learner, test)
            report = _show_learning(learner, train)
            after = _show_after(learner, test)
            is_answered = _show_correction(learner)
            say("\nNow try your own file: mentee learn train.csv, then mentee eval test.csv\n")
    if report.problems or not is_answered or any(score.failed for score in after.strategies.values()):
        partly_done("some of the demo's calls failed or were capped", can_retry=bool(memory))


def _show_before(learner: Learner, test: Sequence[Example]) -> None:
    say(f"1. Before: the model answers {counted(len(test), 'new message')} with no memory.\n")
    rows = learner.evaluate(test, strategies=["zero_shot"]).rows["zero_shot"]
    for example, row in list(zip(test, rows, strict=True))[:4]:
        verdict = "right" if row.is_right else f"wrong, it goes to {row.truth}"
        say(f'   "{example.input}"\n      {row.label}: {verdict}')
    say(f"\n   {sum(row.is_right for row in rows)} of {len(test)} right.")


def _show_learning(learner: Learner, train: Sequence[Example]) -> LearningReport:
    say(
        f"\n2. It learns from {counted(len(train), 'labelled message')}, and critiques some of its answers.\n"
    )
    report = learner.learn(train, max_critiques=_CRITIQUES, distil=False, trials=0)
    critiqued = [lesson for lesson in learner.task.lessons() if lesson.critique]
    mistakes_first = sorted(critiqued, key=lambda lesson: lesson.first_answer == lesson.label)
    if mistakes_first:
        say()
        say_lesson(mistakes_first[0], indent="   ")
    return report


def _show_after(learner: Learner, test: Sequence[Example]) -> Evaluation:
    say("\n3. After: the same new messages, answered by the default strategy, auto.\n")
    after = learner.evaluate(test, strategies=list(_COMPARED))
    for strategy, name in _COMPARED.items():
        rows = after.rows[strategy]
        say(f"   {name}: {sum(row.is_right for row in rows)} of {len(rows)} right.")
    return after


def _show_correction(learner: Learner) -> bool:
    """Returns whether all answers were given."""
    say("\n4. A new house rule, taught by one correction: accounts deals with stolen bikes.\n")
    before = list(learner.predict_many(_SIMILAR))
    learner.correct(_CORRECTED, _CORRECT_LABEL, critique=False)
    after = list(learner.predict_many(_SIMILAR))
    say(f'   Corrected to {_CORRECT_LABEL}: "{_CORRECTED}"\n')
    for old, new in zip(before, after, strict=True):
        say(f'   "{old.input}"')
        said = [answer.label or answer.to_dict(surface="shell")["error"] for answer in (old, new)]
        say(f"      before the correction: {said[0]}; after it: {said[1]}")
    return all(answer.status != "failed" for answer in (*before, *after))
