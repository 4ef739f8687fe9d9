"""`mentee discover`."""

from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.exits import partly_done
from mentee.cli.groups import RunFlags, TableFlags, Without, command_for
from mentee.cli.opening import open_file, open_learner, refuse_overwriting
from mentee.cli.printing import notice, say, say_estimate, say_json
from mentee.util.text import counted

if TYPE_CHECKING:
    from mentee.labelling.discovery import Discovery


class _NoGroups(Exception):
    """Leaves the output as it was, since a guide without labels would be refused."""


def discover(
    *,
    file: flag.File,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the groups as a TOML guide, for you to edit.")
    ] = None,
    groups: flag.Groups = None,
    limit: Annotated[
        int, typer.Option(min=4, metavar="N", help="Cluster a random sample of at most this many rows.")
    ] = 5000,
    seed: flag.Seed = 0,
    instruction: flag.Instruction = None,
    mask: flag.Mask = None,
    table: Annotated[TableFlags, Without("label", "note", "options")],
    run: Annotated[RunFlags, Without("critic", "batch")],
    as_json: flag.Json = False,
) -> None:
    """Find possible labels: cluster the rows, and have the model name each group.

    On a task with lessons, it shows only the groups that fit no label. Nothing is learned.
    """
    from mentee.cli.typed_work import check_guide, sealed
    from mentee.data.output import replacing
    from mentee.labelling import discover as grouping

    refuse_overwriting(output, file, run.memory)
    config = grouping.DiscoveryConfig.of(groups, limit, seed, instruction, mask or ())
    with open_learner(run) as learner:
        engine = learner.engine
        examples = open_file(file, table.reading(), engine.memory, needs_label=False).read()
        if run.dry_run:
            if groups is None:
                notice("This is for the most groups that it may find. --groups sets their number.")
            estimate = learner.session.run(
                grouping.estimate(engine.for_estimates().context, examples, config)
            )
            say_estimate(estimate, as_json, run.max_cost, run.max_calls)
            return
        check_guide(output, learner)
        with suppress(_NoGroups), replacing(output) if output else nullcontext() as guide:
            found = learner.session.run(grouping.discover(engine, examples, config))
            if not found.groups:
                raise _NoGroups
            if guide:
                check_guide(output, learner)  # It may have been edited meanwhile.
                guide.write(sealed(found.to_guide()))
        if as_json:
            say_json(found.to_dict("shell") | {"usage": learner.usage.to_dict()})
        elif found.groups:
            say(found)
    _report(found, output, command_for(run, "label", file, "--guide", str(output)))


def _report(found: "Discovery", output: Path | None, next_command: str) -> None:
    if not found.groups:
        notice("Every group of these rows is like some of the task's lessons, so no label is proposed.")
    elif found.fitting:
        notice(f"These groups fit no label. The other {counted(found.fitting, 'row')} are like the lessons.")
    if output and found.groups:
        notice(f"Wrote {counted(len(found.groups), 'label')} to {output}. Edit it, then: {next_command}")
    if found.problems:
        problem = found.errors[0].clause("shell")
        partly_done(f"some groups have only keywords for a name ({problem})", found.can_retry)
