"""A whole run: every model on every split, through one set of connections, limits and caps."""

import asyncio
import logging
import shutil
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain, product
from pathlib import Path

from mentee.errors import InputError
from mentee.memory.db.sqlite import SqliteDatabase
from mentee.memory.derived.answering_journal import AnsweringJournal
from mentee.memory.store import Store
from mentee.messages import notify
from mentee.models.calls.caller import Caller, Stop
from mentee.models.local import DEFAULT_MODEL
from mentee.models.registry import Resolver
from mentee.prediction.prompts import ANSWERING_TEMPLATES, load_templates
from mentee.prediction.strategies.classifying import PROBE
from mentee.progress import Advance, Progress
from mentee.session import Background, ModelPool
from mentee.study import cost, exports
from mentee.study.cost import Replies
from mentee.study.data import catalogue
from mentee.study.export_tree import ExportTree, read_learned, run_or_tree
from mentee.study.job import Job, Models
from mentee.study.job_runner import Errors, JobRunner, Shared
from mentee.study.plan import Plan
from mentee.study.run_folder import Invocation, Record, RunFolder, short_hash
from mentee.usage import Usage
from mentee.util.concurrency import for_each
from mentee.util.text import counted

log = logging.getLogger(__name__)

# A job offers about this many calls at once while it learns, and far more afterwards.
_CALLS_FROM_A_JOB = 12
_TEMPLATES = (*ANSWERING_TEMPLATES, "critique", "entry", "distil", "merge")


class Study:
    def __init__(
        self,
        plan: Plan,
        root: Path,
        caller: Caller,
        prompts: Path | None,
        trust_remote_code: bool,
        needs_keys: bool,
    ) -> None:
        self._plan, self._runs = plan, root / "runs"
        splits = catalogue.load(plan.datasets, root / "data", plan.users)
        self._splits = [split.sample(plan.train_limit, plan.limit, plan.seed) for split in splits]
        self._progress, self._templates = Progress(), load_templates(prompts)
        self._pool = ModelPool(Resolver(self._progress, trust_remote_code, needs_keys=needs_keys), caller)
        self._background = Background()

    @property
    def usage(self) -> Usage:
        return self._pool.caller.budget.spent

    def open(self, name: str, force: bool) -> RunFolder:
        """Check everything, and find what is left to do. Nothing is called or written yet."""
        self._background.run(self._open(name, force))
        return self._folder

    def estimate(self) -> dict[str, Usage]:
        """Estimate what is still to be paid for, by model."""

        def of_job(job: Job) -> Usage:
            unpaid = job.unpaid(self._folder.journal(job.repeat).exists())
            return cost.estimate(self._templates, unpaid, self._embedder)

        return {model: sum(map(of_job, jobs), Usage()) for model, jobs in self._jobs.items()}

    def run(self) -> Errors:
        errors, began = Errors(), time.monotonic()
        with self._folder.held():
            record = self._folder.begin(self._wanted, invocation := Invocation(plan=self._plan.model_dump()))
            try:
                self._background.run(self._run(errors))
            finally:
                invocation.seconds = round(time.monotonic() - began, 1)
                invocation.spent = self.usage.to_dict()
                self._folder.save_record(record)
        return errors

    def close(self) -> None:
        self._background.close(self._pool.caller.close())

    async def _open(self, name: str, force: bool) -> None:
        plan = self._plan
        models_of = {model: await Models.of(self._pool, plan, model) for model in plan.models}
        self._embedder = await self._pool.embedder(plan.embedder)
        services = [self._embedder, *chain.from_iterable(models_of.values())]
        self._wanted = Record(
            settings=plan.settings,
            hashes={f"prompt {name}": self._templates.identity[name] for name in _TEMPLATES}
            | {f"split {split.name}": short_hash(split.checksum) for split in self._splits}
            | {f"model {service.spec}": short_hash(str(service.identity)) for service in services},
        )
        self._folder = folder = RunFolder.to_work_in(self._runs, name, self._wanted, force)
        planned = []
        for model, repeat, split in product(models_of, range(1, plan.repeats + 1), self._splits):
            place = folder.place_of(model, split.name, repeat)
            planned.append(Job(plan, model, models_of[model], split, repeat, *plan.work(model, split), place))
        planned = [job for job in _without_impossible_probes(planned) if job.stages or job.variants]
        if not planned:
            raise InputError("These choices leave nothing to do.", "Check --skip and --experiment.")
        due = [left for job in planned if (left := job.after(folder.cell(job.place)))]
        if plan.critiques_from:
            earlier = run_or_tree(plan.critiques_from, self._runs)
            due = [_borrowing(job, earlier) for job in due]
        self._jobs = {model: [job for job in due if job.model == model] for model in plan.models}
        cells, finished = counted(len(planned), "cell"), len(planned) - len(due)
        log.info("Run %s: %s, of which %d are finished.", folder.path, cells, finished)

    async def _run(self, errors: Errors) -> None:
        caller, jobs = self._pool.caller, [job for its_own in self._jobs.values() for job in its_own]
        with ExitStack() as cleanup:
            # The memories are rebuilt from the journal each time, so none can be half made.
            shutil.rmtree(scratch := self._folder.path / ".memories", ignore_errors=True)
            cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
            store = Store(SqliteDatabase(scratch / "study.mentee"))
            cleanup.callback(store.database.close)
            with store.database.write(create=True):
                pass
            journals = {}
            for repeat in {job.repeat for job in jobs}:
                journal = AnsweringJournal(self._folder.journal(repeat), outlives_run=True)
                cleanup.callback(journal.close, finished=False)
                journals[repeat] = Replies(journal)
            for model in dict.fromkeys(model for job in jobs if job.uses_models for model in job.models):
                await caller.start(model)
            advance = cleanup.enter_context(self._progress.track("Studying", sum(map(_rows, jobs))))
            run_model = partial(self._run_model, store, journals, advance, errors)
            width = 1 if any(job.models.is_serial for job in jobs) else len(self._jobs)
            await for_each(filter(None, self._jobs.values()), run_model, lambda: width)
            await caller.batches.finish()

    async def _run_model(
        self, store: Store, journals: dict[int, Replies], advance: Advance, errors: Errors, jobs: list[Job]
    ) -> None:
        """A model that is retired or out of credit stops its own jobs, and no others."""
        models, caller = jobs[0].models, self._pool.caller
        calls = caller.concurrency(models.answerer)
        shared = Shared(
            store, self._pool, self._templates, Stop(), asyncio.Semaphore(2 * calls), advance, errors
        )

        async def do(job: Job) -> None:
            runner = JobRunner(job, shared, journals[job.repeat])
            await runner.do()
            await asyncio.to_thread(self._save, job, runner)

        await for_each(jobs, do, lambda: 1 if models.is_serial else 1 + calls // _CALLS_FROM_A_JOB)

    def _save(self, job: Job, runner: JobRunner) -> None:
        cell = runner.cell.over(job.earlier)
        if cell == runner.cell:  # Otherwise the earlier exports are the fuller ones.
            folder = self._folder.exports(job.place)
            exports.write(folder, job, cell, runner.learned, runner.guidance, runner.predictions)
        self._folder.save_cell(job.place, cell)


def _without_impossible_probes(jobs: list[Job]) -> list[Job]:
    """In a grid, the probe runs on those models that give hidden states."""
    probing = [job for job in jobs if any(variant.strategy is PROBE for variant in job.variants)]
    unable = sorted({job.model for job in probing if not job.models.answerer.has_hidden_states})
    if unable and all(job.model in unable for job in probing):
        raise InputError(
            f"The probe reads the hidden state of an embedded model, and {unable[0]} gives none.",
            f"Add --model {DEFAULT_MODEL}, or leave out --strategy probe.",
        )
    if unable:
        notify(f"Leaving out the probe for {', '.join(unable)}, for want of hidden states.")
    return [
        replace(job, variants=[variant for variant in job.variants if variant.strategy is not PROBE])
        if job.model in unable
        else job
        for job in jobs
    ]


def _borrowing(job: Job, earlier: RunFolder | ExportTree) -> Job:
    """From the same model in the earlier run, or else from its only one."""
    if not job.stages:
        return job
    folder = earlier.folder_of(job.model, job.split.name)
    read_learned(folder, job.lessons)  # What is missing is found before any call.
    return replace(job, borrowed=folder)


def _rows(job: Job) -> int:
    learns = job.stages - {"distilling"} and not job.borrowed
    return (len(job.split.train) if learns else 0) + len(job.variants) * len(job.split.test)
