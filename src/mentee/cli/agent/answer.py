"""`mentee agent ask`, `run` and `learn`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.agent.opening import AgentFlags, open_agent
from mentee.cli.exits import partly_done
from mentee.cli.groups import Without
from mentee.cli.opening import refuse_overwriting
from mentee.cli.printing import notice, say, say_json, say_result
from mentee.errors import InputError
from mentee.util.text import counted, excerpt

if TYPE_CHECKING:
    from mentee.agent.episode import Episode, Step
    from mentee.agent.questions import Row


class Level(StrEnum):
    easy = "easy"
    medium = "medium"
    hard = "hard"


Questions = Annotated[
    str,
    typer.Argument(metavar="FILE", help="HotpotQA records, or a table with the columns question and answer."),
]
Levels = Annotated[list[Level] | None, typer.Option("--level", help="Only this difficulty. Repeatable.")]
Start = Annotated[int, typer.Option("--start", min=0, metavar="N", help="Skip this many questions first.")]
ShowSteps = Annotated[bool, typer.Option("--show-steps", help="Show each step as it happens.")]
Transcripts = Annotated[
    bool, typer.Option("--transcripts", help="Add each role's prompts and replies to the JSON.")
]


@dataclass(frozen=True)
class QuestionFlags:
    """How a file of questions is read, and which of them to take."""

    levels: Levels = None
    start: Start = 0
    limit: flag.Limit = None
    separator: flag.Delimiter = None
    worksheet: flag.Sheet = None
    header_row: flag.HeaderRow = None
    encoding: flag.Encoding = None

    def read(self, file: str, docs: Path | None) -> list[Row]:
        from mentee.agent.questions import read_rows, refuse_among_documents
        from mentee.data.tables.opening import Layout

        refuse_among_documents(file, docs)
        everything = read_rows(
            file, Layout(self.separator, True, self.worksheet, self.header_row, self.encoding)
        )
        rows = everything
        if self.levels:
            rows = [row for row in rows if str(row.get("level")).casefold() in self.levels]
        rows = rows[self.start :][: self.limit]
        if not rows:
            raise InputError(
                f"None of the {len(everything):,} questions in {file} is left.", "Check --level and --start."
            )
        return rows


def ask(
    *,
    question: Annotated[str, flag.text_argument("QUESTION", "What you want to know.")],
    flags: Annotated[AgentFlags, Without("judge", "concurrency")],
    transcripts: Transcripts = False,
    as_json: flag.Json = False,
) -> None:
    """Answer a question from your documents or database, with citations."""
    with open_agent(flags) as agent:
        episode = agent.ask(question, on_step=_show_step)
        if as_json:
            say_json({"question": question} | episode.to_dict(transcripts, "shell"))
        elif episode.answer:
            say(episode.answer)
            for number, passage in enumerate(episode.citations, 1):
                say(f"\n[{number}] {passage.source} ({passage.title})\n    {excerpt(passage.text, 1000)}")
            if not episode.citations:
                notice("No passage that was read holds this answer, so it may be a guess.")
        elif episode.ended == "not_found":
            say("The documents do not say." if flags.docs else "No answer was found.")
    if not episode.answer and episode.ended != "not_found":
        partly_done(f"no answer ({_why_unanswered(episode)})", episode.can_retry)


def run(
    *,
    file: Questions,
    output: Annotated[
        Path, typer.Option(metavar="FILE", help="Write each row with its result, as .jsonl or .json.")
    ],
    questions: QuestionFlags,
    flags: Annotated[AgentFlags, Without("judge")],
    show_steps: ShowSteps = False,
    transcripts: Transcripts = False,
    as_json: flag.Json = False,
) -> None:
    """Answer a file of questions.

    If it is stopped, running it again pays only for the rest.
    """
    from mentee import Usage
    from mentee.agent.episode import RESULT_KEYS
    from mentee.data.output import writing_rows

    if "json" not in output.suffix.lower():
        raise InputError("Results are JSON.", f"End the name {output} in .jsonl or .json.")
    refuse_overwriting(output, file, flags.memory)
    rows = questions.read(file, flags.docs)
    with open_agent(flags) as agent, writing_rows(output, (), None) as write:
        episodes = agent.run(rows, on_step=_show_step if show_steps else None)
        for row, episode in zip(rows, episodes, strict=True):
            write(
                {key: value for key, value in row.items() if key not in RESULT_KEYS}
                | episode.to_dict(transcripts, "shell")
            )
        endings = Counter(episode.ended for episode in episodes)
        usage = {
            role: sum((episode.usage.get(role, Usage()) for episode in episodes), Usage())
            for role in ("agent", "advisor")
        }
        totals = {"n": len(rows), "ended": endings, "usage": {role: usage[role].to_dict() for role in usage}}
        ended = ", ".join(f"{n:,} {ending.replace('_', ' ')}" for ending, n in endings.items())
        spent = "\n".join(f"The {role}: {used}." for role, used in usage.items())
        say_result(as_json, totals, f"{counted(len(rows), 'question')}: {ended}.\n{spent}")
    unanswered = [episode for episode in episodes if not episode.answer]
    if unanswered:
        first = _why_unanswered(unanswered[0])
        partly_done(
            f"no answer for {counted(len(unanswered), 'question')} (the first: {first})",
            any(episode.can_retry for episode in unanswered),
        )


def learn(
    *,
    file: Questions,
    questions: QuestionFlags,
    flags: Annotated[AgentFlags, Without("no_advice", "no_corrections")],
    show_steps: ShowSteps = False,
    as_json: flag.Json = False,
) -> None:
    """Keep the steps and the advice that work, from questions or a run's results."""
    rows = questions.read(file, flags.docs)
    with open_agent(flags) as agent:
        report = agent.learn(rows, on_step=_show_step if show_steps else None)
        say_result(as_json, report.to_dict("shell"), report.render("shell"))
    if report.problems:
        unsaved = ", and nothing is saved until all are" if report.can_retry else ""
        partly_done(
            f"{counted(report.problems.total(), 'question')} could not be studied{unsaved}", report.can_retry
        )


def _show_step(step: Step) -> None:
    lines = [f"Thought: {step.thought}"] if step.thought else []
    lines += [f"Action: {step.action}[{step.argument}]"] if step.action else []
    lines += [f"  Found: {passage.title}: {excerpt(passage.text, 100)}" for passage in step.passages]
    lines += [f"  {step.remark}"] if step.remark else []
    lines += [f"  Advice: {step.advice.text}"] if step.advice else []
    notice("\n".join(lines))


def _why_unanswered(episode: Episode) -> str:
    return episode.problem.clause("shell") if episode.problem else episode.ended.replace("_", " ")
