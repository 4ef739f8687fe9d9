"""`mentee agent ask`, `run` and `learn`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mentee.cli import options as flag
from mentee.cli.exits import partly_done
from mentee.cli.opening import refuse_overwriting, shared_flags, spending
from mentee.cli.printing import notice, say, say_json
from mentee.errors import InputError
from mentee.util.text import counted, excerpt

if TYPE_CHECKING:
    from mentee import Agent
    from mentee.agent.episode import Step
    from mentee.agent.questions import Row


class Level(StrEnum):
    easy = "easy"
    medium = "medium"
    hard = "hard"


Questions = Annotated[
    str,
    typer.Argument(metavar="FILE", help="HotpotQA records, or a table with the columns question and answer."),
]
Advisor = Annotated[
    str | None, typer.Option("--advisor", metavar="SPEC", help="The advisor's model. Default: --model.")
]
AskMe = Annotated[bool, typer.Option("--ask-me", help="You are the advisor, and your advice is kept.")]
Published = Annotated[bool, typer.Option("--published", help="Behave as SARA does, without our additions.")]
NoAdvice = Annotated[bool, typer.Option("--no-advice", help="There is no advisor.")]
NoMemory = Annotated[bool, typer.Option("--no-memory", help="The advisor recalls nothing.")]
NoReflections = Annotated[
    bool, typer.Option("--no-reflections", help="Recalled advice comes without why it helped.")
]
MaxSteps = Annotated[
    int, typer.Option("--max-steps", min=1, max=100, metavar="N", help="Steps for each question.")
]
Levels = Annotated[list[Level] | None, typer.Option("--level", help="Only this difficulty. Repeatable.")]
Start = Annotated[int, typer.Option("--start", min=0, metavar="N", help="Skip this many questions first.")]
ShowSteps = Annotated[bool, typer.Option("--show-steps", help="Show each step as it happens.")]
Transcripts = Annotated[
    bool, typer.Option("--transcripts", help="Add each role's prompts and replies to the JSON.")
]


@contextmanager
def open_agent(context: typer.Context) -> Iterator[Agent]:
    from mentee import Agent

    given = context.params
    own: dict[str, Any] = {
        name: given[name] for name in ("advisor", "judge", "docs", "published", "max_steps") if name in given
    }
    switches = {"advice": "no_advice", "use_memory": "no_memory", "reflections": "no_reflections"}
    own |= {name: not given.get(switch) for name, switch in switches.items()}
    with spending(
        context,
        Agent(**shared_flags(context), **own, person=_ask_at_terminal if given.get("ask_me") else None),
    ) as agent:
        yield agent


def ask(
    context: typer.Context,
    question: Annotated[str, flag.text_argument("QUESTION", "What you want to know.")],
    docs: flag.Docs = None,
    ask_me: AskMe = False,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "advice",
    model: flag.Model = None,
    advisor: Advisor = None,
    embedder: flag.Embedder = None,
    published: Published = False,
    no_advice: NoAdvice = False,
    no_memory: NoMemory = False,
    no_reflections: NoReflections = False,
    max_steps: MaxSteps = 8,
    max_cost: flag.MaxCost = None,
    max_calls: flag.MaxCalls = None,
    prompts: flag.Prompts = None,
    trust_remote_code: flag.TrustRemoteCode = False,
    transcripts: Transcripts = False,
    as_json: flag.Json = False,
) -> None:
    """Answer a question from your documents, with citations."""
    with open_agent(context) as agent:
        episode = agent.ask(question, on_step=_show_step)
        if as_json:
            say_json({"question": question} | episode.to_dict(transcripts))
        elif episode.answer:
            say(episode.answer)
            for number, passage in enumerate(episode.citations, 1):
                say(f"\n[{number}] {passage.source} ({passage.title})\n    {excerpt(passage.text, 1000)}")
            if not episode.citations:
                notice("No passage that was read holds this answer, so it may be a guess.")
    if not episode.answer:
        partly_done(f"no answer ({episode.error or episode.ended.replace('_', ' ')})", episode.can_retry)


def run(
    context: typer.Context,
    file: Questions,
    output: Annotated[
        Path, typer.Option(metavar="FILE", help="Write each row with its result, as .jsonl or .json.")
    ],
    docs: flag.Docs = None,
    levels: Levels = None,
    start: Start = 0,
    limit: flag.Limit = None,
    delimiter: flag.Delimiter = None,
    sheet: flag.Sheet = None,
    ask_me: AskMe = False,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "advice",
    model: flag.Model = None,
    advisor: Advisor = None,
    embedder: flag.Embedder = None,
    published: Published = False,
    no_advice: NoAdvice = False,
    no_memory: NoMemory = False,
    no_reflections: NoReflections = False,
    max_steps: MaxSteps = 8,
    concurrency: flag.Concurrency = None,
    max_cost: flag.MaxCost = None,
    max_calls: flag.MaxCalls = None,
    prompts: flag.Prompts = None,
    trust_remote_code: flag.TrustRemoteCode = False,
    show_steps: ShowSteps = False,
    transcripts: Transcripts = False,
    as_json: flag.Json = False,
) -> None:
    """Answer a file of questions.

    If it is stopped, running it again pays only for the rest.
    """
    from mentee import Usage
    from mentee.agent.episode import RESULT_KEYS
    from mentee.files.output import writing_rows

    if "json" not in output.suffix.lower():
        raise InputError(f"Results are JSON. End the name {output} in .jsonl or .json.")
    refuse_overwriting(output, file, memory)
    rows = _chosen_rows(file, docs, levels, start, limit, delimiter, sheet)
    with open_agent(context) as agent, writing_rows(output, (), None) as write:
        episodes = agent.run(rows, on_step=_show_step if show_steps else None)
        for row, episode in zip(rows, episodes, strict=True):
            write(
                {key: value for key, value in row.items() if key not in RESULT_KEYS}
                | episode.to_dict(transcripts)
            )
        endings = Counter(episode.ended for episode in episodes)
        usage = {
            role: sum((one.usage.get(role, Usage()) for one in episodes), Usage())
            for role in ("agent", "advisor")
        }
        if as_json:
            say_json(
                {
                    "n": len(rows),
                    "ended": endings,
                    "usage": {role: used.to_dict() for role, used in usage.items()},
                }
            )
        else:
            say(
                f"{counted(len(rows), 'question')}: "
                + ", ".join(f"{n:,} {how.replace('_', ' ')}" for how, n in endings.items())
                + "."
            )
            say("\n".join(f"The {role}: {used}." for role, used in usage.items()))
    if unanswered := [episode for episode in episodes if not episode.answer]:
        first = unanswered[0].error or unanswered[0].ended.replace("_", " ")
        partly_done(
            f"no answer for {counted(len(unanswered), 'question')} (the first: {first})",
            any(one.can_retry for one in unanswered),
        )


def learn(
    context: typer.Context,
    file: Questions,
    docs: flag.Docs = None,
    levels: Levels = None,
    start: Start = 0,
    limit: flag.Limit = None,
    delimiter: flag.Delimiter = None,
    sheet: flag.Sheet = None,
    ask_me: AskMe = False,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "advice",
    model: flag.Model = None,
    advisor: Advisor = None,
    judge: Annotated[
        str | None, typer.Option(metavar="SPEC", help="The judge's model. Default: the advisor's.")
    ] = None,
    embedder: flag.Embedder = None,
    published: Published = False,
    no_memory: NoMemory = False,
    no_reflections: NoReflections = False,
    max_steps: MaxSteps = 8,
    concurrency: flag.Concurrency = None,
    max_cost: flag.MaxCost = None,
    max_calls: flag.MaxCalls = None,
    prompts: flag.Prompts = None,
    trust_remote_code: flag.TrustRemoteCode = False,
    show_steps: ShowSteps = False,
    as_json: flag.Json = False,
) -> None:
    """Keep the advice that helps, from questions or a run's results."""
    rows = _chosen_rows(file, docs, levels, start, limit, delimiter, sheet)
    with open_agent(context) as agent:
        report = agent.learn(rows, on_step=_show_step if show_steps else None)
        say_json(vars(report)) if as_json else say(report)
    if report.problems:
        unsaved = ", and advice is saved only once all are" if report.can_retry else ""
        partly_done(
            f"{counted(report.problems.total(), 'question')} could not be studied{unsaved}", report.can_retry
        )


def _chosen_rows(
    file: str,
    docs: Path | None,
    levels: Sequence[Level] | None,
    start: int,
    limit: int | None,
    delimiter: str | None,
    sheet: str | None,
) -> list[Row]:
    from mentee.agent.questions import read_rows, refuse_among_documents
    from mentee.files.opening import Layout

    refuse_among_documents(file, docs)
    everything = read_rows(file, Layout(delimiter, sheet=sheet))
    of_level = [row for row in everything if not levels or str(row.get("level")).casefold() in levels]
    rows = of_level[start:][:limit]
    if not rows:
        raise InputError(
            f"None of the {len(everything):,} questions in {file} is left. Check --level and --start."
        )
    return rows


def _show_step(step: Step) -> None:
    lines = [f"Thought: {step.thought}"] if step.thought else []
    lines += [f"Action: {step.action}[{step.argument}]"] if step.action else []
    lines += [f"  Found: {passage.title}: {excerpt(passage.text, 100)}" for passage in step.passages]
    lines += [f"  {step.remark}"] if step.remark else []
    lines += [f"  Advice: {step.advice.text}"] if step.advice else []
    notice("\n".join(lines))


async def _ask_at_terminal(situation: str) -> str:
    """A daemon thread waits for the line, so that Ctrl-C does not."""
    import asyncio
    import os
    import threading
    from concurrent.futures import Future

    def read_line() -> None:  # Unbuffered: a thread that holds the buffer's lock would block the exit.
        line = b"".join(takewhile(lambda byte: byte != b"\n", iter(lambda: os.read(0, 1), b"")))
        typed.set_result(line.decode(errors="replace"))

    notice(f"\nThe agent is stuck:\n{situation}\n\nYour advice (Enter alone leaves it to the model):")
    typed: Future[str] = Future()
    typed.set_running_or_notify_cancel()
    threading.Thread(target=read_line, daemon=True).start()
    return await asyncio.wrap_future(typed)
