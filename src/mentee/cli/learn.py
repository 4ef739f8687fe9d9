"""`mentee learn`."""

from collections.abc import Iterable
from typing import Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.exits import partly_done
from mentee.cli.folders import executor_of, shards_of
from mentee.cli.opening import labelled_sample, open_file, open_runner, reading_of
from mentee.cli.printing import notice, say, say_estimate, say_json
from mentee.errors import InputError


def learn(
    context: typer.Context,
    file: flag.FileOrFolder = None,
    inputs: flag.Inputs = None,
    label: flag.LabelColumns = None,
    options: flag.OptionColumns = None,
    note: Annotated[
        str | None, flag.text_option("--note", "COL", "A column that says why each label is right.")
    ] = None,
    instruction: flag.Instruction = None,
    guide: flag.Guide = None,
    kind: flag.Kind = None,
    mask: flag.Mask = None,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "default",
    model: flag.Model = None,
    critic: flag.Critic = None,
    embedder: flag.Embedder = None,
    max_critiques: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="Critique the N that teach most (default 100). 0 calls no model."
        ),
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Lessons to try the model on, to fit auto (default 60)."),
    ] = None,
    no_distil: Annotated[bool, typer.Option("--no-distil", help="Leave the guidance as it is.")] = False,
    override: Annotated[
        bool, typer.Option("--override", help="Let the file undo corrections and forgetting.")
    ] = False,
    limit: flag.Limit = None,
    seed: flag.Seed = 0,
    concurrency: flag.Concurrency = None,
    max_cost: flag.MaxCost = None,
    max_calls: flag.MaxCalls = None,
    batch: flag.Batch = False,
    ray: flag.Ray = None,
    workers: flag.Workers = None,
    dry_run: flag.DryRun = False,
    delimiter: flag.Delimiter = None,
    no_header: flag.NoHeader = False,
    sheet: flag.Sheet = None,
    prompts: flag.Prompts = None,
    trust_remote_code: flag.TrustRemoteCode = False,
    as_json: flag.Json = False,
) -> None:
    """Learn a task from labelled examples, a --guide, or both.

    Only what is new is learned, so running it again resumes.
    """
    from mentee.example import Example
    from mentee.learner.options import LearnConfig
    from mentee.parallel.learn import learn_folder

    if not (file or guide):
        raise InputError("Give a FILE of labelled examples, or a --guide.")
    how = LearnConfig.of(
        instruction=instruction,
        guide=guide,
        kind=kind,
        mask=mask or (),
        max_critiques=max_critiques if file else 0,
        trials=trials,
        distil=not no_distil,
        override=override,
    )
    shards, reading = shards_of(context, "limit"), reading_of(context)
    with open_runner(context) as runner:
        if shards:
            open_file(context, runner.engine.memory, needs_label=True, path=shards[0].path)
            files = (reading.open(shard.path, runner.columns(), needs_label=True) for shard in shards)
            examples: Iterable[Example] = (example for one in files for _, example in one)
        else:
            examples = (
                labelled_sample(open_file(context, runner.engine.memory, needs_label=True), limit, seed)
                if file
                else ()
            )
        if dry_run:
            return say_estimate(runner.estimate_learning(examples, how), as_json, max_cost, max_calls)
        with executor_of(context, runner) as executor:
            report = (
                learn_folder(runner, shards, reading, how, executor)
                if shards
                else runner.run(runner.engine.learn(examples, how))
            )
        if as_json:
            say_json(report.to_dict() | {"usage": runner.usage.to_dict()})
        else:
            say(report)
        if report.lessons["outranked"] or report.lessons["forgotten"]:
            notice("A file undoes neither corrections nor forgetting, unless you add --override.")
    if report.problems:
        partly_done("the labels are stored, but not all the work after that is done", report.can_retry)
    return None
