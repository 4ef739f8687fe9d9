"""Groups of flags that commands share. A command takes one as a parameter, and Typer sees its fields."""

from __future__ import annotations

import inspect
import os
import shlex
from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin, get_type_hints

import typer

from mentee.cli import options as flag

if TYPE_CHECKING:
    from mentee.data.examples import Reading

Command = Callable[..., None]


class Only:
    """In `Annotated[Group, Only("a")]`, the command has just these flags. The rest keep their defaults."""

    def __init__(self, *names: str) -> None:
        self.names = names


class Without:
    """In `Annotated[Group, Without("a")]`, the command lacks these flags, which keep their defaults."""

    def __init__(self, *names: str) -> None:
        self.names = names


def with_flag_groups(command: Command) -> Command:
    """Return the command as Typer needs it, with a parameter for each flag of its groups."""
    hints = get_type_hints(command, include_extras=True)
    parameters: list[inspect.Parameter] = []
    groups: dict[str, tuple[type, list[str]]] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        hint = hints[name]
        group, selection = get_args(hint)[:2] if get_origin(hint) is Annotated else (hint, None)
        if isinstance(group, type) and is_dataclass(group):
            flags = _flags_of(group, selection)
            groups[name] = (group, [flag.name for flag in flags])
            parameters += flags
        else:
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=hint))

    @wraps(command)
    def expanded(**values: Any) -> None:
        grouped = {}
        for name, (group, members) in groups.items():
            grouped[name] = group(**{member: values.pop(member) for member in members})
        command(**values, **grouped)

    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


def _flags_of(group: type, selection: Only | Without | None) -> list[inspect.Parameter]:
    hints = get_type_hints(group, include_extras=True)
    flags = {
        field.name: inspect.Parameter(
            field.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty if field.default is MISSING else field.default,
            annotation=hints[field.name],
        )
        for field in fields(group)
    }
    if isinstance(selection, Only):
        return [flags[name] for name in selection.names]
    if isinstance(selection, Without):
        for name in selection.names:
            del flags[name]
    return list(flags.values())


@dataclass(frozen=True)
class RunFlags:
    """The task to work on, the models to use, and what they may spend."""

    memory: flag.MemoryPath = flag.DEFAULT_MEMORY
    task: flag.TaskName = "default"
    model: flag.Model = None
    critic: flag.Critic = None
    embedder: flag.Embedder = None
    concurrency: flag.Concurrency = None
    max_cost: flag.MaxCost = None
    max_calls: flag.MaxCalls = None
    batch: flag.Batch = False
    dry_run: flag.DryRun = False
    prompts: flag.Prompts = None
    trust_remote_code: flag.TrustRemoteCode = False

    def arguments(self, snapshot: str | None = None) -> dict[str, Any]:
        """The keywords of `Learner`."""
        keywords = {name: value for name, value in vars(self).items() if name != "dry_run"}
        return keywords | {"snapshot": snapshot}


@dataclass(frozen=True)
class TableFlags:
    """How a file of examples is laid out, and which of its columns hold what."""

    inputs: flag.Inputs = None
    label: flag.LabelColumns = None
    options: flag.OptionColumns = None
    note: flag.NoteColumn = None
    delimiter: flag.Delimiter = None
    no_header: flag.NoHeader = False
    sheet: flag.Sheet = None
    header_row: flag.HeaderRow = None
    encoding: flag.Encoding = None
    plain: flag.Plain = False
    files: Annotated[
        bool, typer.Option("--files", help="The input's cells are paths of documents, relative to the table.")
    ] = False

    def reading(self, guide: Path | None = None, kind: str | None = None) -> Reading:
        """A guide may name the input fields, and the kind."""
        from mentee.data.columns import Columns
        from mentee.data.examples import Reading
        from mentee.data.tables.opening import Layout
        from mentee.memory.guide import Guide, read_guide

        label, others = (self.label[0], self.label[1:]) if self.label else (None, [])
        described = read_guide(guide) if guide else Guide()
        columns = Columns(
            self.inputs or (), label, self.options or (), self.note, None, others, names_files=self.files
        )
        layout = Layout(
            self.delimiter, not self.no_header, self.sheet, self.header_row, self.encoding, self.plain
        )
        return Reading(columns.for_kind(kind or described.kind), layout, described.fields if guide else ())


@dataclass(frozen=True)
class SampleFlags:
    """Which of a file's labelled rows to use."""

    limit: flag.Limit = None
    seed: flag.Seed = 0


@dataclass(frozen=True)
class TrainingFlags:
    """How much work follows once the labels are stored."""

    max_critiques: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="Critique the N that teach most (default 100; embedded model 16). 0 also skips trials.",
        ),
    ] = None
    trials: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="The most lessons to try the model on, to fit auto (default 60)."
        ),
    ] = None
    no_distil: Annotated[bool, typer.Option("--no-distil", help="Leave the guidance as it is.")] = False
    override: Annotated[
        bool, typer.Option("--override", help="Let the file undo corrections and forgetting.")
    ] = False
    new_labels: Annotated[
        bool, typer.Option("--new-labels", help="New labels that resemble others are not misspelt.")
    ] = False


@dataclass(frozen=True)
class DescriptionFlags:
    """What the task is."""

    instruction: flag.Instruction = None
    guide: flag.Guide = None
    kind: flag.Kind = None
    mask: flag.Mask = None
    schema: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A JSON Schema of a record's fields.")
    ] = None

    @property
    def stated_kind(self) -> str | None:
        return self.kind or ("record" if self.schema else None)

    @property
    def is_given(self) -> bool:
        return bool(self.instruction or self.guide or self.kind or self.mask or self.schema)

    def options(self, training: TrainingFlags) -> Any:
        """The keywords of `Learner.learn`."""
        steps = {name: value for name, value in vars(training).items() if name != "no_distil"}
        return vars(self) | steps | {"distil": not training.no_distil}


@dataclass(frozen=True)
class RayFlags:
    """Where the shards of a folder are worked on."""

    ray: flag.Ray = None
    workers: flag.Workers = None


def command_for(run: RunFlags, *arguments: str) -> str:
    """A command to print as the next step, on the same memory and task. A URL may hold a password."""
    memory = "URL" if "://" in run.memory else run.memory
    if run.memory != os.environ.get("MENTEE_MEMORY", flag.DEFAULT_MEMORY):
        arguments += ("--memory", memory)
    if run.task != RunFlags.task:
        arguments += ("--task", run.task)
    return shlex.join(["mentee", *arguments])
