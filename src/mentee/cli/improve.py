"""`mentee improve`."""

from typing import Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.groups import RunFlags, Without
from mentee.cli.opening import open_learner
from mentee.cli.printing import say_estimate, say_result


def improve(
    *,
    apply: Annotated[
        bool, typer.Option("--apply", help="Make the change, if it does better on the held-out lessons.")
    ] = False,
    rounds: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="The rewrites to try.")] = 8,
    seed: flag.Seed = 0,
    author: flag.Author = None,
    run: Annotated[RunFlags, Without("batch")],
    as_json: flag.Json = False,
) -> None:
    """Search for a better instruction and label descriptions.

    The winner is judged on lessons that the search never saw, and shown as a diff.
    """
    with open_learner(run) as learner:
        if run.dry_run:
            estimate = learner.estimate_improving(rounds=rounds, seed=seed)
            if estimate.calls:
                say_estimate(estimate, as_json, run.max_cost, run.max_calls)
                return
        found = learner.improve(apply=apply, rounds=rounds, seed=seed, author=author)
        say_result(as_json, found.to_dict("shell"), found.render("shell"))
