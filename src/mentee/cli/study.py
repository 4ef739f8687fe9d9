"""`mentee study`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from mentee.cli import options as flag
from mentee.cli.exits import PARTLY_DONE, partly_done
from mentee.cli.groups import RunFlags, Without
from mentee.cli.opening import spending
from mentee.cli.printing import notice, say, say_estimate, say_result
from mentee.errors import InputError
from mentee.util.text import counted

Folder = Annotated[Path, typer.Option("--folder", metavar="FOLDER", help="Holds the study's data and runs.")]
DEFAULT_FOLDER = Path("study")
_SUFFIXES = {".json": "json", ".md": "markdown", ".csv": "csv", ".tex": "latex", ".html": "html"}


def _repeatable(name: str, metavar: str, help: str) -> Any:
    return flag.text_option(name, metavar, f"{help} Repeatable.")


def _count(name: str, help: str) -> Any:
    return typer.Option(name, min=1, metavar="N", help=help)


def data(
    datasets: Annotated[list[str] | None, _repeatable("--dataset", "NAME", "Default: all seven.")] = None,
    sources: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="The raw files. Default: sources in --folder.")
    ] = None,
    offline: Annotated[bool, typer.Option("--offline", help="Download nothing.")] = False,
    seed: flag.Seed = 0,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Build the 43 splits of the seven datasets. Sources that are openly hosted are downloaded."""
    from mentee.study.data.catalogue import DATASETS, build, dataset_of
    from mentee.study.data.sources import NotFetched

    unknown = [name for name in datasets or () if not dataset_of(name)]
    if unknown:
        raise InputError(f"There is no dataset '{unknown[0]}'.", f"Choose from: {', '.join(DATASETS)}.")
    missing = []
    for name in dict.fromkeys(dataset_of(name) or name for name in datasets or DATASETS):
        try:
            splits = build(name, sources or folder / "sources", folder / "data", seed, not offline)
            sizes = f"{len(splits[0].train)} training and {len(splits[0].test)} test questions"
            say(f"{name}: {counted(len(splits), 'split')} of {sizes}, in {folder / 'data'}")
        except NotFetched as error:
            notice(f"{name}: {error.render('shell')}")
            missing.append(name)
    if missing:
        notice(
            f"Partly done: {', '.join(missing)} not built. Running again will help once the files are there."
        )
        raise typer.Exit(PARTLY_DONE)


@dataclass(frozen=True)
class PlanFlags:
    """The fields of the study's plan that flags can set. Those left out come from the preset."""

    models: Annotated[list[str] | None, _repeatable("--model", "SPEC", "A model that answers.")] = None
    datasets: Annotated[
        list[str] | None,
        _repeatable("--dataset", "NAME", "A dataset, a split, or a folder with train and test files."),
    ] = None
    strategies: Annotated[
        list[str] | None,
        _repeatable("--strategy", "S", "Default: the published five. Ours are auto, probe and no_llm."),
    ] = None
    experiments: Annotated[
        list[str] | None,
        _repeatable(
            "--experiment", "NAME", "main, suggestibility, vary_k, train_size or refl_parts. Default: all."
        ),
    ] = None
    skip: Annotated[
        list[str] | None, _repeatable("--skip", "STAGE", "first_answers, critiques, distilling or answering.")
    ] = None
    first_model: Annotated[
        str | None, flag.text_option("--first-model", "SPEC", "Gives the first answers.")
    ] = None
    critic: flag.Critic = None
    distiller: Annotated[str | None, flag.text_option("--distiller", "SPEC", "Writes the guidance.")] = None
    critiques_from: Annotated[
        str | None,
        flag.text_option(
            "--critiques-from", "RUN", "Take first answers and critiques from this run or export tree."
        ),
    ] = None
    embedder: flag.Embedder = None
    train_limit: Annotated[int | None, _count("--train-limit", "Training questions from each split.")] = None
    limit: Annotated[int | None, _count("--limit", "Test questions from each split.")] = None
    users: Annotated[int | None, _count("--users", "Users from each preference dataset.")] = None
    repeats: Annotated[
        int | None, _count("--repeats", "Do everything this many times, with fresh calls.")
    ] = None
    seed: Annotated[int | None, typer.Option(metavar="N", help="Decides samples and flipped labels.")] = None


def run(
    *,
    preset: Annotated[
        str | None,
        flag.text_option("--preset", "NAME", "paper, illustration, or a TOML file. Flags override it."),
    ] = None,
    planned: PlanFlags,
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="The run's name.")] = "run",
    force: Annotated[bool, typer.Option("--force", help="Redo finished work, as a new run.")] = False,
    folder: Folder = DEFAULT_FOLDER,
    calls: Annotated[RunFlags, Without("memory", "task", "model", "critic", "embedder")],
    as_json: flag.Json = False,
) -> None:
    """Run the experiments over models, datasets and strategies.

    Finished work is skipped, so running it again resumes. A run with other settings gets a new name.
    """
    from mentee.models.calls.budget import Budget
    from mentee.models.calls.caller import Caller
    from mentee.study.plan import Plan
    from mentee.study.study import Study
    from mentee.usage import Usage

    plan = Plan.of(preset, asdict(planned))
    caller = Caller(Budget(calls.max_cost, calls.max_calls), calls.concurrency, calls.batch)
    study = Study(plan, folder, caller, calls.prompts, calls.trust_remote_code, not calls.dry_run)
    with spending(study, expects_calls=not calls.dry_run):
        path = study.open(name, force).path
        if calls.dry_run:
            estimates = study.estimate()
            if len(estimates) > 1:
                for model, usage in estimates.items():
                    notice(f"{model}: about {usage}.")
            say_estimate(sum(estimates.values(), Usage()), as_json, calls.max_cost, calls.max_calls)
            return
        errors = study.run()
        outcome = {"run": str(path), "problems": errors.causes, "usage": study.usage.to_dict()}
        say_result(as_json, outcome, f"The results are in {path}. See them with: mentee study report {path}")
    if errors.causes:
        partly_done(
            f"some results are missing (most often: {errors.causes.most_common(1)[0][0]})",
            errors.can_retry,
        )


def report(
    runs: Annotated[
        list[str] | None,
        flag.text_argument("[RUN]...", "Runs, or export trees. Default: those that ship with mentee."),
    ] = None,
    sections: Annotated[
        list[str] | None,
        _repeatable("--section", "NAME[=RUN]", "One section, perhaps from a run of its own."),
    ] = None,
    paper: Annotated[bool, typer.Option("--paper", help="Show the paper's figures beside these.")] = False,
    format: Annotated[
        str | None, flag.text_option("--format", "NAME", "terminal, json, markdown, csv, latex or html.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write it here, in the format that the name ends in.")
    ] = None,
    html: flag.Html = None,
    folder: Folder = DEFAULT_FOLDER,
    as_json: flag.Json = False,
) -> None:
    """Print the study's ten sections. No model or network is needed.

    Sections: accuracy, aggregate, tokens, cost, suggestibility, train_size, refl_parts, vary_k, per_user,
    summary.
    """
    from mentee.data.output import write_text
    from mentee.reports.formats import FORMATS
    from mentee.study.report.assembly import assemble

    if as_json:
        format = "json"
    elif not format:
        suffix = output.suffix.lower() if output else ""
        format = _SUFFIXES.get(suffix, "terminal")
    if format not in FORMATS:
        raise InputError(f"There is no format '{format}'.", f"Choose from: {', '.join(FORMATS)}.")
    assembled = assemble(runs or (), folder, sections or (), paper)
    for path, file_format in ((html, "html"), (output, format)):
        if path:
            write_text(path, FORMATS[file_format](assembled))
            notice(f"Wrote {path}.")
    if not output and (as_json or format != "terminal" or not html):
        say(FORMATS[format](assembled).rstrip("\n"))
    user_runs = [] if runs else sorted(path.parent.name for path in folder.glob("runs/*/run.json"))
    if user_runs:
        notice(
            f"Those were the runs that ship with mentee. For your own, name one of: {', '.join(user_runs)}."
        )
