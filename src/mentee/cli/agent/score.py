"""`mentee agent score`."""

from typing import Annotated, Any

import typer

from mentee.cli import options as flag
from mentee.cli.printing import say, say_json
from mentee.util.text import counted


def score(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Our results, SARA's, or HotpotQA's official predictions.")
    ],
    other: Annotated[
        str | None, typer.Argument(metavar="[OTHER]", help="A second run to compare it with.")
    ] = None,
    gold: Annotated[
        str | None, typer.Option(metavar="FILE", help="The true answers, if the results lack them.")
    ] = None,
    sara_f1: Annotated[
        bool, typer.Option("--sara-f1", help="SARA's F1, which keeps punctuation and articles.")
    ] = False,
    as_json: flag.Json = False,
) -> None:
    """HotpotQA's exact match and F1, for one run or two."""
    from mentee.agent import scoring
    from mentee.agent.questions import read_results

    names = [file, other] if other else [file]
    runs = [
        scoring.score_rows(read_results(name, gold), scoring.sara_f1 if sara_f1 else scoring.f1)
        for name in names
    ]
    summaries = [scoring.summarise(run) for run in runs]
    gain = scoring.compare(*runs) if other else None
    if as_json:
        say_json(summaries[0] | ({"other": summaries[1], "gain": gain} if gain else {}))
        return
    groups = [
        {"all": summary} | summary["by_level"] | {"advice sought": summary["advice_sought"]}
        for summary in summaries
    ]
    widths = [max(len(name) + 3, 24) for name in names]
    say(" " * 14 + "".join(name.rjust(width) for name, width in zip(names, widths, strict=True)))
    say(" " * 14 + "".join(f"{'n':>7}{'EM':>7}{'F1':>7}".rjust(width) for width in widths))
    for group in dict.fromkeys(name for column in groups for name in column):
        say(
            f"{group:<14}"
            + "".join(
                _cells(column.get(group)).rjust(width) for column, width in zip(groups, widths, strict=True)
            )
        )
    for name, summary in zip(names, summaries, strict=True):
        if summary["failed"]:
            say(f"{name}: {counted(summary['failed'], 'question')} failed, and are not counted.")
        if summary["corrected"]:
            say(
                f"{name}: not counting {counted(summary['corrected'], 'question')} for which the agent was "
                "shown a correction. Run with --no-corrections to score all."
            )
    if gain:
        say(
            f"\nThe first minus the second, on the {counted(gain['n'], 'question')} in both, with "
            "95% intervals:"
        )
        for measure in ("em", "f1"):
            interval = gain[f"{measure}_interval"]
            say(
                f"  {measure.upper()} {gain[measure] * 100:+.1f}"
                + (f" [{interval[0] * 100:+.1f}, {interval[1] * 100:+.1f}]" if interval else "")
            )


def _cells(means: dict[str, Any] | None) -> str:
    if not means or not means["n"]:
        return f"{0:>7}{'-':>7}{'-':>7}"
    return f"{means['n']:>7,}{means['em'] * 100:>7.1f}{means['f1'] * 100:>7.1f}"
