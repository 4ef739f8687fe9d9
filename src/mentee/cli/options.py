"""Flags that several commands share, so that each means one thing everywhere."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from mentee.errors import InputError

DEFAULT_MEMORY = "memory.mentee"


def as_typed(argument: str) -> str:
    """Under a non-UTF-8 locale, Python hands over the bytes of other scripts undecoded."""
    return argument if argument.isprintable() else os.fsencode(argument).decode(errors="replace")


def not_nan(value: Any) -> Any:
    """Refuse NaN, which Typer finds to be within every range."""
    if any(number != number for number in (value if isinstance(value, list | tuple) else [value])):
        raise typer.BadParameter("nan is not a number.")
    return value


def text_option(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, parser=as_typed, show_default=False)


def text_argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help, parser=as_typed, show_default=False)


MemoryPath = Annotated[
    str,
    typer.Option(
        "--memory", metavar="PATH|URL", envvar="MENTEE_MEMORY", help="A file, or a postgresql:// URL."
    ),
]
TaskName = Annotated[
    str, typer.Option("--task", metavar="NAME", help="The task in that memory.", parser=as_typed)
]
AnyTask = Annotated[str | None, text_option("--task", "NAME", "One task, instead of all.")]
Snapshot = Annotated[
    str | None,
    text_option("--snapshot", "NAME", "Answer from this snapshot of the task, or from the latest."),
]
Author = Annotated[str | None, text_option("--author", "NAME", "For the log. Default: your login name.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Html = Annotated[
    Path | None, typer.Option("--html", metavar="FILE", help="Write one self-contained page, with charts.")
]

Model = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="SPEC",
        help="local, hf:OWNER/REPO, PROVIDER:NAME, or a name from mentee.toml. Default: the task's.",
    ),
]
Critic = Annotated[
    str | None, typer.Option("--critic", metavar="SPEC", help="The model that writes critiques and guidance.")
]
Embedder = Annotated[
    str | None,
    typer.Option(
        "--embedder", metavar="SPEC", help="local, local:NAME, sentence-transformers:NAME or PROVIDER:NAME."
    ),
]
TrustRemoteCode = Annotated[
    bool, typer.Option("--trust-remote-code", help="Let the embedder run code from its repository.")
]
Docs = Annotated[
    Path | None,
    typer.Option(
        "--docs", metavar="FOLDER", help="Text, Markdown, HTML, PDF and JSON Lines for the agent to search."
    ),
]
Prompts = Annotated[
    Path | None, typer.Option("--prompts", metavar="FOLDER", help="Templates that replace built-in ones.")
]
Concurrency = Annotated[
    int | None, typer.Option("--concurrency", min=1, max=4096, metavar="N", help="The most calls at once.")
]
MaxCost = Annotated[
    float | None,
    typer.Option("--max-cost", min=0, callback=not_nan, metavar="USD", help="A hard cap on this run's cost."),
]
MaxCalls = Annotated[
    int | None, typer.Option("--max-calls", min=0, metavar="N", help="A hard cap on this run's calls.")
]
Batch = Annotated[
    bool, typer.Option("--batch", help="Use OpenAI's Batch API, at half price. Run again later to collect.")
]
Ray = Annotated[
    str | None,
    typer.Option(
        "--ray", metavar="[ADDRESS]", help="Spread a folder's work with Ray: here, or on a cluster."
    ),
]
Workers = Annotated[
    int | None, typer.Option("--workers", min=1, metavar="N", help="Ray's workers. Default: one a core.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Estimate calls, tokens and cost, without a call.")]

_FORMATS = "CSV, TSV, JSON, JSON Lines, Excel or Parquet; - reads standard input."
File = Annotated[str, typer.Argument(metavar="FILE", help=_FORMATS)]
OptionalFile = Annotated[str | None, typer.Argument(metavar="[FILE]", help=_FORMATS, show_default=False)]
FileOrFolder = Annotated[
    str | None,
    typer.Argument(metavar="[FILE]", help=f"{_FORMATS} Or a folder of shards.", show_default=False),
]
Sheet = Annotated[str | None, text_option("--sheet", "NAME", "The workbook's sheet, or its position.")]
Instruction = Annotated[
    str | None, text_option("--instruction", "TEXT", "What the task is, in a sentence or more.")
]
Guide = Annotated[
    Path | None, typer.Option("--guide", metavar="FILE", help="A TOML file that describes the task.")
]
Kind = Annotated[
    str | None,
    text_option("--kind", "KIND", "labels, scale (ordered scores), tags (any number a row), record or text."),
]
Mask = Annotated[
    list[str] | None,
    text_option("--mask", "WHAT", "Hide email, phone, card, all, or NAME=PATTERN. Repeatable."),
]
Inputs = Annotated[
    list[str] | None,
    text_option(
        "--input", "COL", "An input column: a name, a position from 1, or a.dotted.path. Repeatable."
    ),
]
LabelColumns = Annotated[
    list[str] | None,
    text_option("--label", "COL", "The label column. Repeat it for each tag, or each rater."),
]
OptionColumns = Annotated[
    list[str] | None,
    text_option("--options", "COL", "A column with an option, or with a list of them. Repeatable."),
]
NoteColumn = Annotated[
    str | None, text_option("--note", "COL", "A column that says why each label is right.")
]
Delimiter = Annotated[
    str | None, typer.Option("--delimiter", metavar="CHAR", help="The separator, if it is not found.")
]
NoHeader = Annotated[bool, typer.Option("--no-header", help="The first row is an example.")]
HeaderRow = Annotated[
    int | None,
    typer.Option(
        "--header-row", min=1, max=10**6, metavar="N", help="The line or row that names the columns."
    ),
]
Encoding = Annotated[str | None, text_option("--encoding", "NAME", "Such as cp1251, if it is not found.")]
Plain = Annotated[
    bool, typer.Option("--plain", help="Take the rows as they are, even if they look like a tool's export.")
]
Limit = Annotated[int | None, typer.Option("--limit", min=1, metavar="N", help="Use only this many rows.")]
Groups = Annotated[
    int | None,
    typer.Option(
        "--groups", min=2, max=200, metavar="N", help="How many groups. Default: what suits the rows."
    ),
]
Seed = Annotated[int, typer.Option("--seed", metavar="N", help="Decides which rows a sample takes.")]

Within = Annotated[
    str | None, typer.Option(metavar="TIME", help="Finish in this time, such as 90s, 30m or 2h.")
]
Strategy = Annotated[
    str | None,
    typer.Option(
        "--strategy",
        metavar="S",
        help="auto (the default), probe, no_llm, student, zero_shot, EP_LABEL, EP_CRIT, SEM_CRIT or "
        "EP+SEM_CRIT.",
    ),
]
K = Annotated[int, typer.Option("--k", min=0, max=1000, metavar="N", help="Lessons in each prompt.")]
Text = Annotated[
    list[str] | None,
    text_option("--text", "TEXT", "One input. For a task with several fields, repeat it in their order."),
]
Option = Annotated[
    list[str] | None, text_option("--option", "TEXT", "An option of the question in --text. Repeatable.")
]
Where = Annotated[
    list[str] | None,
    text_option("--where", "COLUMN=VALUE", "Lessons with this metadata. If repeated, all must match."),
]
Metadata = Annotated[
    list[str] | None, text_option("--metadata", "NAME=VALUE", "To find or forget it by later. Repeatable.")
]
Revision = Annotated[
    int | None,
    typer.Option(
        min=0, max=2**62, metavar="N", help="Refuse if this was changed after the task's revision N."
    ),
]


def pairs(where: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for condition in where or ():
        name, equals, value = condition.partition("=")
        if not (name and equals) or name in found:
            raise InputError(f"Cannot use '{condition}'.", "Write it like customer=42, once for each name.")
        found[name] = value
    return found
