"""Groups of flags that several commands share, and the library's settings that they stand for."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mentee.cli import options as flag

if TYPE_CHECKING:
    from mentee.files.examples import Reading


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
        return {name: value for name, value in vars(self).items() if name != "dry_run"} | {
            "snapshot": snapshot
        }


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
        from mentee.files.columns import Columns
        from mentee.files.examples import Reading
        from mentee.files.opening import Layout
        from mentee.memory.guide import Guide, read_guide

        label = self.label[0] if self.label else None
        other_raters = self.label[1:] if self.label else []
        described = read_guide(guide) if guide else Guide()
        columns = Columns(
            self.inputs or (),
            label,
            self.options or (),
            self.note,
            None,
            other_raters,
            names_files=self.files,
        )
        return Reading(
            columns.for_kind(kind or described.kind),
            Layout(
                self.delimiter, not self.no_header, self.sheet, self.header_row, self.encoding, self.plain
            ),
            described.fields if guide else (),
        )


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
