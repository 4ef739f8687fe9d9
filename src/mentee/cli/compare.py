"""`mentee compare`."""

from typing import Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.printing import say, say_json
from mentee.util.text import counted, excerpt

_Results = Annotated[str, typer.Argument(metavar="FILE", help="Written by eval --output.")]
_MAX_SHOWN = 20


def compare(before: _Results, after: _Results, as_json: flag.Json = False) -> None:
    """Compare two results of eval, row by row."""
    from dataclasses import asdict

    from mentee.learner.evaluation.compare import compare_files

    comparisons = compare_files(before, after)
    if as_json:
        return say_json({"comparisons": list(map(asdict, comparisons))})
    for comparison in comparisons:
        low, high = (f"{bound * 100:+.0f}" for bound in comparison.interval)
        say(
            f"{comparison.strategy}: {comparison.before:.1%} to {comparison.after:.1%} "
            f"on {counted(comparison.n, 'row')}, "
            f"{comparison.gain * 100:+.1f} [{low}, {high}]. "
            f"{len(comparison.fixed):,} fixed, {len(comparison.broken):,} broken."
        )
        for what, rows in (("broken", comparison.broken), ("fixed", comparison.fixed)):
            for row in rows[:_MAX_SHOWN]:
                say(f"  {what:<7}row {excerpt(row.id)}: {excerpt(row.before)}, now {excerpt(row.after)}")
            if len(rows) > _MAX_SHOWN:
                say(f"  ... --json lists all {len(rows):,}.")
    return None
