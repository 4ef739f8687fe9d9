"""`mentee report`."""

from typing import Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.exits import BELOW_THRESHOLD
from mentee.cli.opening import refuse_overwriting
from mentee.cli.printing import notice, say_result


def report(
    *,
    since: Annotated[
        str, typer.Option(metavar="PERIOD", help="Such as 12h, 7d or 4w, or the first day, as YYYY-MM-DD.")
    ] = "7d",
    html: flag.Html = None,
    fail_under: Annotated[
        float | None,
        typer.Option(min=0, max=1, metavar="P", help="Exit with 4 if the live accuracy is less, or unknown."),
    ] = None,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "default",
    as_json: flag.Json = False,
) -> None:
    """Show how a served task is doing: its live accuracy, traffic, new topics and cost."""
    from mentee import Learner
    from mentee.data.output import replacing

    refuse_overwriting(html, memory)
    with Learner(memory, task=task) as learner:
        found = learner.report(since=since)
    if html:
        with replacing(html) as page:
            page.write(found.to_html())
        notice(f"Wrote {html}.")
    say_result(as_json, found.to_dict(), found)
    measured = found.live_accuracy
    if not found.volume:
        notice("Nothing was served in this period. The report counts the answers of 'mentee serve'.")
    elif not measured and found.audits_waiting:
        notice("To learn the live accuracy, check some audits under Review on the page of 'mentee serve'.")
    if fail_under is not None and not (measured and measured.accuracy >= fail_under):
        value = f"{measured.accuracy:.3f}" if measured else "unknown"
        notice(
            f"Below the threshold: the live accuracy is {value}, and --fail-under asks for {fail_under:g}."
        )
        raise typer.Exit(BELOW_THRESHOLD)
