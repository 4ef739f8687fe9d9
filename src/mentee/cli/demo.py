"""`mentee demo`. Every critique, rule and figure that it shows is computed as it runs."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.exits import partly_done
from mentee.cli.groups import RunFlags
from mentee.cli.opening import open_learner
from mentee.cli.printing import say, say_guidance, say_lesson
from mentee.util.text import counted

_DATA = Path(__file__).parent.parent / "demo"
_INSTRUCTION = "Which team at the bike shop should get this message?"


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
            learner.learn(train, instruction=_INSTRUCTION, max_critiques=0)
            say(f"\n1. Before: {counted(len(test), 'new message')}, answered with no memory.\n")
            before = learner.evaluate(test, strategies=["zero_shot"])
            for example, row in list(zip(test, before.rows["zero_shot"], strict=True))[:4]:
                say(
                    f'   "{example.input}"\n      {row.label}: '
                    f"{'right' if row.is_right else f'wrong, it goes to {row.truth}'}"
                )
            say(f"\n   {sum(row.is_right for row in before.rows['zero_shot'])} of {len(test)} right.")

            say(
                f"\n2. Learning from {counted(len(train), 'labelled message')}: the model answers "
                "each, then critiques itself.\n"
            )
            report = learner.learn(train, distil=False, trials=0)
            critiqued = [lesson for lesson in learner.task.lessons() if lesson.critique]
            for lesson in sorted(critiqued, key=lambda lesson: lesson.first_answer == lesson.label)[:1]:
                say_lesson(lesson, indent="   ")

            say("\n3. The critiques, distilled into guidance that you can read and edit:\n")
            distilling = learner.distil()
            say_guidance(learner.task.guidance.get())

            say("\n4. After: the same new messages, each with its nearest lessons and the guidance.\n")
            after = learner.evaluate(test, strategies=["zero_shot", "EP+SEM_CRIT"])
            say(after)
            say("\nNow try your own file: mentee learn train.csv, then mentee eval test.csv\n")
    if report.problems or distilling.problems or any(score.failed for score in after.strategies.values()):
        partly_done("some of the demo's calls failed or were capped", can_retry=bool(memory))
