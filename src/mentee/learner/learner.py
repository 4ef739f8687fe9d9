"""The front door: one task in one memory, with the models that work on it."""

import os
import time
from collections.abc import AsyncIterator, Coroutine, Generator, Iterable, Iterator, Sequence, Sized
from contextlib import ExitStack, aclosing
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

from mentee.data.columns import Columns
from mentee.data.examples import Column, Examples, FrameColumns, named_columns, open_frame
from mentee.data.output import added_columns
from mentee.data.tables.frames import FrameTable, is_frame, with_columns
from mentee.errors import InputError
from mentee.evaluation.evaluate import evaluate
from mentee.evaluation.options import EvalConfig, EvalOptions
from mentee.evaluation.results import Evaluation
from mentee.evaluation.snapshot_check import SnapshotReport, make_snapshot
from mentee.example import Example, Input, LabelValue
from mentee.improve.improve import DEFAULT_ROUNDS, ImproveConfig, estimate_improving, improve
from mentee.improve.results import Improvement
from mentee.labelling.discover import DEFAULT_ROWS, DiscoveryConfig, discover, split_label
from mentee.labelling.discovery import Discovery
from mentee.labelling.suggest import Suggestion, suggest
from mentee.labelling.suspects import Conflict, Suspect, find_conflicts, find_suspects
from mentee.learning import learn as learning
from mentee.learning.estimates import AnswerEstimate
from mentee.learning.options import LearnConfig, LearnOptions, remembered_columns
from mentee.learning.report import LearningReport
from mentee.memory import tasks
from mentee.memory.memory import DEFAULT_MEMORY
from mentee.memory.records import Lesson
from mentee.memory.teaching import LabelSource
from mentee.models.calls.run import Run
from mentee.models.registry import EmbedderSpec, ModelSpec
from mentee.models.request import Message
from mentee.monitoring.live import DEFAULT_SINCE, live_report
from mentee.monitoring.report import LiveReport
from mentee.prediction.engine import Engine
from mentee.prediction.options import FrameOptions, PredictConfig, PredictOptions
from mentee.prediction.predict import predict
from mentee.prediction.prediction import Prediction, cell_names, cells_of
from mentee.prediction.prompts import DEFAULT_K, load_templates, portable_prompt
from mentee.prediction.recall import DEFAULT_TOKENS, Recall, recall
from mentee.prediction.strategies import DEFAULT_STRATEGY
from mentee.prediction.stream import PredictionStream
from mentee.retrieval.embedding import switch_embedder
from mentee.session import BackgroundSession, SessionOptions
from mentee.student.cascade import may_use_student
from mentee.student.report import StudentReport
from mentee.student.running import make_student, stream_for
from mentee.student.teaching import Sample
from mentee.usage import Usage
from mentee.util.arguments import whole_number
from mentee.util.durations import seconds_of

Frame = TypeVar("Frame")
Within = str | float | None


class Learner:
    """Teaches a frozen model a task, and answers with what it has learned.

    Methods that begin with `a` are the async forms. All may be called from any thread or event loop.

    Args:
        memory: A file, or a PostgreSQL URL. It is created when something is first learned.
        task: The task's name in that memory.
        model: A spec such as `"local"` or `"openai:NAME"`, or a function from chat messages to a reply's
            text. By default, the model that the task was taught with, or else `"local"`.
        critic: The model that writes critiques and guidance. By default, `model`.
        embedder: A spec, or a function from a list of texts to their vectors.
        concurrency: The most calls in flight at once.
        max_cost: A hard cap in US dollars on all that this learner does.
        max_calls: A hard cap on its calls.
        batch: Sends the calls of `learn` and `predict_many` by OpenAI's Batch API. Call the method again
            later to collect the replies.
        prompts: A folder of templates that replace the built-in ones of the same name.
        progress: Whether to show progress on standard error.
        trust_remote_code: Lets a sentence-transformers embedder run code from its repository.
        snapshot: The snapshot to predict and evaluate from. `"latest"` follows whichever is the latest.
            Teaching still goes to the task itself.

    Attributes:
        memory: The whole memory, as a `Memory`.
        task: The task's lessons, labels and guidance, for all that needs no model.
    """

    def __init__(
        self,
        memory: str | os.PathLike[str] = DEFAULT_MEMORY,
        *,
        task: str = "default",
        critic: ModelSpec | None = None,
        batch: bool = False,
        snapshot: str | None = None,
        **options: Unpack[SessionOptions],
    ) -> None:
        name, templates = tasks.checked_name(task), load_templates(options.get("prompts"))
        self.session = BackgroundSession(memory, options, batch)
        with ExitStack() as on_refusal:
            on_refusal.callback(self.session.close)
            self.engine = Engine(self.session.task(name, templates, critic), snapshot)
            self.memory, self.task = self.session.memory, self.engine.memory
            if batch:
                self.engine.context.caller.batches.reserve_for(self.memory.location, name)
            on_refusal.pop_all()

    @property
    def usage(self) -> Usage:
        """All that this learner has spent. Replies taken from a journal are not in it."""
        return self.session.usage

    def learn(self, examples: Iterable[Example] = (), **options: Unpack[LearnOptions]) -> LearningReport:
        """Learn what is new among these examples. If it is stopped, calling it again resumes.

        Args:
            examples: Labelled examples, or a DataFrame.
            instruction: What the task is. With one, no examples are needed.
            guide: A TOML file that describes the task. With one, no examples are needed.
            kind: `"labels"`, `"scale"`, `"tags"`, `"record"` or `"text"`, for a new task.
            mask: Personal data to replace: `"email"`, `"phone"`, `"card"`, `"all"` or `"NAME=PATTERN"`.
            max_critiques: How many examples get a critique, 100 by default and 16 with the embedded
                model. Those that teach most are chosen. With 0, there are no trials either.
            trials: The most lessons that the model is tried on to fit `auto`, 60 by default.
            distil: Whether to bring the guidance up to date.
            override: Lets the examples undo corrections and forgetting.
            new_labels: Says that their new labels are no misspellings of those that they resemble.
            unlabelled: More inputs of the same sort, without labels. The classifier learns from them where
                that helps. They never become lessons.
            probe: For a task on a hosted model, `"local"` adds a probe on the embedded model, which is
                downloaded if need be. `"none"` takes it away again.
            author: Who teaches this, for the log and the lessons' histories.
            schema: The fields of a task of records: a JSON Schema, its file, or a Pydantic model.
            input: For a DataFrame, the column that holds the input, or a column for each of its fields.
            label: The column that holds the label, or a column for each rater, tag or field.
            note: The column that says why each label is right.
        """
        return self.session.run(learning.learn(self.engine, *self._to_learn(examples, options)))

    async def alearn(
        self, examples: Iterable[Example] = (), **options: Unpack[LearnOptions]
    ) -> LearningReport:
        """The async form of `learn`, with the same arguments."""
        return await self.session.arun(learning.learn(self.engine, *self._to_learn(examples, options)))

    def estimate_learning(self, examples: Iterable[Example] = (), **options: Unpack[LearnOptions]) -> Usage:
        """Work out about what `learn` would spend with the same arguments. Nothing is called or stored."""
        context = self.engine.for_estimates().context
        return self.session.run(learning.estimate_learning(context, *self._to_learn(examples, options)))

    def predict(
        self, input: Input | Example, *, options: Sequence[str] | None = None, **how: Unpack[PredictOptions]
    ) -> Prediction:
        """Answer one input.

        Args:
            input: A text, named fields or an example.
            options: The answers to choose from, if it is a multiple-choice question.
            strategy: The way of answering, `"auto"` by default.
            k: The number of lessons in a prompt, 5 by default.
            min_confidence: It abstains below this confidence.
            target_accuracy: It abstains as needed for its answers to be about this accurate.
            reasons: Adds a short reason to the answer.
            explain: Finds the lessons that moved the classifier most, as the answer's `influences`.
        """
        return self.session.run(
            predict(self.engine.answering, _example(input, options), PredictConfig.of(**how))
        )

    async def apredict(
        self, input: Input | Example, *, options: Sequence[str] | None = None, **how: Unpack[PredictOptions]
    ) -> Prediction:
        """The async form of `predict`, with the same arguments."""
        return await self.session.arun(
            predict(self.engine.answering, _example(input, options), PredictConfig.of(**how))
        )

    def predict_many(
        self, inputs: Iterable[Input | Example], *, within: Within = None, **how: Unpack[PredictOptions]
    ) -> Generator[Prediction, None, None]:
        """Answer any number of inputs, in order. If it is stopped, the next call reuses what was paid for.

        With no strategy named, and a list of 2,000 inputs or more, a student answers those that it can.

        Args:
            inputs: Texts, named fields or examples, or a DataFrame. They are read as they are needed.
            within: A time to finish in, such as `"30m"`, or seconds. The model gets the least sure inputs.
            strategy, k, min_confidence, target_accuracy, reasons, explain: As for `predict`.
        """
        stream = self.session.run(self._stream_for(inputs, within, how))
        yield from stream.read(self._inputs(inputs), self.session)

    async def apredict_many(
        self, inputs: Iterable[Input | Example], *, within: Within = None, **how: Unpack[PredictOptions]
    ) -> AsyncIterator[Prediction]:
        """The async form of `predict_many`, with the same arguments."""
        stream = await self.session.arun(self._stream_for(inputs, within, how))
        async with aclosing(stream.aread(self._inputs(inputs), self.session)) as predictions:
            async for prediction in predictions:
                yield prediction

    def predict_frame(self, frame: Frame, *, within: Within = None, **options: Unpack[FrameOptions]) -> Frame:
        """Return a copy of a DataFrame with the columns that `mentee predict --output` adds.

        Args:
            frame: A pandas or Polars DataFrame.
            within: As for `predict_many`.
            strategy, k, min_confidence, target_accuracy, reasons, explain: As for `predict`.
            input: The column that holds the input, or a column for each of its fields.
            label, note: Columns that are not the input, and that the model must not see.
        """
        examples = self._from_frame(frame, needs_label=False, asked=_columns(options))
        how: Any = {
            name: value for name, value in options.items() if name not in FrameColumns.__annotations__
        }
        rows = [cells_of(answer, "python") for answer in self.predict_many(examples, within=within, **how)]
        names = cell_names(bool(options.get("reasons")), self.engine.answering.memory.info().fields)
        added = added_columns(names, FrameTable(frame).columns)
        columns = {column: [row.get(name) for row in rows] for column, name in zip(added, names, strict=True)}
        labelled: Frame = with_columns(frame, columns)
        return labelled

    def recall(
        self, input: Input | Example, *, k: int = DEFAULT_K, max_tokens: int = DEFAULT_TOKENS
    ) -> Recall:
        """Return the rules and the related lessons for an input, to add to a call of your own.

        No language model is called. A task that does not exist yet recalls nothing.

        Args:
            input: A text, named fields or an example.
            k: The most lessons.
            max_tokens: The most tokens that it may add to your prompt.
        """
        return self.session.run(recall(self.engine.answering, _example(input), k, max_tokens))

    async def arecall(
        self, input: Input | Example, *, k: int = DEFAULT_K, max_tokens: int = DEFAULT_TOKENS
    ) -> Recall:
        """The async form of `recall`, with the same arguments."""
        return await self.session.arun(recall(self.engine.answering, _example(input), k, max_tokens))

    def student(
        self,
        inputs: Iterable[Input | Example] | None = None,
        *,
        output: str | os.PathLike[str] | None = None,
        within: Within = None,
        input: Column | Sequence[Column] = (),
        label: Column | None = None,
    ) -> StudentReport:
        """Teach a small, fast classifier with the answers of `auto`, for `strategy="student"` or to export.

        Args:
            inputs: Texts, named fields or examples, or a DataFrame. Their labels are only used to score it.
                Without any, the stored student is reported on.
            output: The ONNX file to export it to.
            within: A time to finish in, such as `"30m"`, or seconds.
            input, label: A DataFrame's columns, as for `learn`.
        """
        seconds, sample = None if within is None else seconds_of(within), None
        if inputs is not None:
            rows = self._from_frame(inputs, label is not None, named_columns(input, label))
            sample = Sample.of(self._inputs(rows))
        path = None if output is None else Path(output)
        return self.session.run(make_student(self.engine.answering, sample, seconds, path))

    def correct(
        self,
        input: Input | Example | Lesson,
        label: LabelValue,
        *,
        note: str | None = None,
        author: str | None = None,
        settle: bool = False,
        new_label: bool = False,
        critique: bool = True,
    ) -> Lesson:
        """Give an input its right label, which outranks any file's. The next prediction can draw on it.

        A task that does not exist yet is made. It is one of free text if this label is a sentence.

        Args:
            input: A text, named fields or a lesson. For options or metadata, pass an `Example`.
            label: The right label. For a record, the fields to change, where None removes one.
            note: Why it is right.
            author: Who says so. Where people give one input different labels, the majority stands.
            settle: Ends such a dispute with this label.
            new_label: Says that the label is new, and no misspelling of one that it resembles.
            critique: Whether to call the critic, which happens after the correction is saved.
        """
        by = LabelSource.correcting(author, settle, new_label)
        return self.session.run(learning.correct(self.engine, _correction(input, label, note), by, critique))

    async def acorrect(
        self,
        input: Input | Example | Lesson,
        label: LabelValue,
        *,
        note: str | None = None,
        author: str | None = None,
        settle: bool = False,
        new_label: bool = False,
        critique: bool = True,
    ) -> Lesson:
        """The async form of `correct`, with the same arguments."""
        by = LabelSource.correcting(author, settle, new_label)
        return await self.session.arun(
            learning.correct(self.engine, _correction(input, label, note), by, critique)
        )

    def evaluate(
        self, examples: Iterable[Example] | None = None, **options: Unpack[EvalOptions]
    ) -> Evaluation:
        """Compare strategies on labelled examples, or on lessons that are held out for it.

        Args:
            examples: Labelled examples that were not learned, or a DataFrame.
            strategies: Those to compare, or `"all"`. `no_llm` is always among them. The default is all, but
                with an embedded model only `zero_shot` and `auto` besides.
            k: The number of lessons in a prompt.
            holdout: Instead of examples, test on this share of the lessons.
            folds: Instead of examples, test on all the lessons, in this many parts.
            seed: Decides which lessons are held out together.
            suggestibility: Also measures how far a wrong critique is obeyed, for four more calls a row.
            fresh: Reuses no earlier reply.
            curve: Also measures accuracy with fewer lessons. Without `strategies`, only `no_llm` is tested,
                and without examples, `holdout` or `folds`, it is tested in five folds.
            scorer: A function of `(input, truth, answer)` that gives each answer a number or a boolean.
            judge: Instead, the name of a task in this memory that scores each answer.
            input, label, note: A DataFrame's columns, as for `learn`.
        """
        config, examples = EvalConfig.of(**options), self._from_frame(examples, True, _columns(options))
        return self.session.run(evaluate(self.engine, examples, config))

    async def aevaluate(
        self, examples: Iterable[Example] | None = None, **options: Unpack[EvalOptions]
    ) -> Evaluation:
        """The async form of `evaluate`, with the same arguments."""
        config, examples = EvalConfig.of(**options), self._from_frame(examples, True, _columns(options))
        return await self.session.arun(evaluate(self.engine, examples, config))

    def snapshot(
        self,
        name: str,
        *,
        check: Iterable[Example] | None = None,
        strategy: str = DEFAULT_STRATEGY,
        k: int = DEFAULT_K,
    ) -> SnapshotReport:
        """Freeze the task under a name, and make that the latest snapshot.

        Args:
            name: A name that no other snapshot of this task has.
            check: Labelled examples that were not learned, or a DataFrame. With them, the snapshot is made
                only if it answers them no worse than the latest one does.
            strategy, k: How both answer them.
        """
        examples = self._from_frame(check, needs_label=True)
        return self.session.run(
            make_snapshot(self.engine, name, examples, PredictConfig.of(strategy=strategy, k=k))
        )

    def distil(self, *, force: bool = False) -> LearningReport:
        """Bring the guidance up to date with the critiques, test its rules, and renew the model's trials.

        Args:
            force: Draws every rule afresh, even if nothing has changed.
        """
        return self.session.run(learning.refresh_guidance(self.engine, force))

    def conflicts(self, *, limit: int | None = None) -> list[Conflict]:
        """List the lessons that a written rule or a new label may contradict. No model is called.

        Args:
            limit: The most lessons to return for each rule or label, the nearest first. By default, all.
        """
        most = None if limit is None else whole_number("limit", limit)
        return [one for found in self.session.run(find_conflicts(self.engine)) for one in found[:most]]

    def improve(
        self, *, apply: bool = False, rounds: int = DEFAULT_ROUNDS, seed: int = 0, author: str | None = None
    ) -> Improvement:
        """Search for a better instruction and label descriptions. It needs the extra `improve`.

        Args:
            apply: Makes the change, if it does better on lessons that the search never saw.
            rounds: The number of rewrites to try.
            seed: Decides which lessons are held out, and the order of the search.
            author: Who applies it, for the log.
        """
        config = ImproveConfig.of(rounds, seed, apply, author)
        return self.session.run(improve(self.engine.context, config))

    def estimate_improving(self, *, rounds: int = DEFAULT_ROUNDS, seed: int = 0) -> Usage:
        """Work out about what `improve` would spend. Nothing is called.

        Args:
            rounds, seed: As for `improve`.
        """
        context = self.engine.for_estimates().context
        return self.session.run(estimate_improving(context, ImproveConfig.of(rounds, seed)))

    def report(self, *, since: str = DEFAULT_SINCE) -> LiveReport:
        """Show how the task is doing where `mentee serve` serves it. No model is called.

        Args:
            since: A period such as `"12h"`, `"7d"` or `"4w"`, or its first day, as `"YYYY-MM-DD"`.
        """
        return self.session.run(live_report(self.engine, since))

    def search(self, query: str, *, limit: int = 10) -> list[Lesson]:
        """Find the lessons that hold the query's words, and then those nearest to it in meaning.

        Args:
            query: Any text.
            limit: The most lessons to return.
        """
        return self.session.run(self.engine.search(query, whole_number("limit", limit)))

    def suspects(self, *, limit: int = 20) -> list[Suspect]:
        """List the lessons whose labels look wrong, the likeliest mistakes first. No model is called.

        Args:
            limit: The most lessons to return.
        """
        return self.session.run(find_suspects(self.engine, whole_number("limit", limit)))

    def suggest(
        self,
        inputs: Iterable[Input | Example],
        *,
        limit: int = 20,
        seed: int = 0,
        input: Column | Sequence[Column] = (),
    ) -> list[Suggestion]:
        """Choose the inputs most worth labelling next, each with a guess. No hosted model is called.

        Before there are lessons, they are simply varied. After that, one in ten is drawn at random.

        Args:
            inputs: Unlabelled texts, named fields or examples, or a DataFrame.
            limit: The most inputs to return.
            seed: Decides which inputs are drawn at random.
            input: A DataFrame's input column, or a column for each field.
        """
        examples, limit = list(self._inputs(inputs, named_columns(input))), whole_number("limit", limit)
        return self.session.run(suggest(self.engine, examples, limit, seed))

    def discover(
        self,
        inputs: Iterable[Input | Example],
        *,
        groups: int | None = None,
        limit: int = DEFAULT_ROWS,
        seed: int = 0,
        instruction: str | None = None,
        mask: Sequence[str] = (),
        input: Column | Sequence[Column] = (),
    ) -> Discovery:
        """Cluster inputs, and have the model name and describe each group. Nothing is learned.

        On a task with lessons, only the groups that fit no label are returned.

        Args:
            inputs: Unlabelled texts, named fields or examples, or a DataFrame.
            groups: The number of clusters. By default, the number from 2 to 30 that suits the inputs.
            limit: The most inputs to cluster. Of more, a random sample is taken.
            seed: Decides that sample, and where the clustering starts.
            instruction: What the labels are to be for.
            mask: Personal data to replace, besides what the task masks, as for `learn`.
            input: A DataFrame's input column, or a column for each field.
        """
        config = DiscoveryConfig.of(groups, limit, seed, instruction, mask)
        examples = list(self._inputs(inputs, named_columns(input)))
        return self.session.run(discover(self.engine, examples, config))

    def propose_split(self, label: LabelValue, *, groups: int | None = None, seed: int = 0) -> Discovery:
        """Propose how a label's lessons divide. No model is called, and nothing is changed.

        Args:
            label: The label.
            groups: The number of parts. By default, the number from 2 to 5 that suits the lessons.
            seed: Decides where the clustering starts.
        """
        return self.session.run(split_label(self.engine, label, groups, int(seed)))

    def reembed(self, embedder: EmbedderSpec | None = None) -> None:
        """Embed every lesson again.

        Args:
            embedder: The one to switch the task to. By default it keeps its own.
        """
        engine, run = self.engine, Run(self.engine.context.caller)
        if embedder is not None:
            self.session.run(engine.finish())
            choice = replace(engine.context.choice, embedder=embedder)
            engine = Engine(replace(engine.context, choice=choice), engine.answering.context.snapshot)
        self.session.run(switch_embedder(engine.context, run))
        self.engine = engine  # The embedder has worked, so it stays even if the rest is interrupted.
        self.session.run(engine.retriever.embed_missing(run))
        self.session.run(engine.retriever.update_index())

    def estimate_answering(
        self,
        inputs: Iterable[Input | Example],
        *,
        strategies: Sequence[str] | None = (DEFAULT_STRATEGY,),
        k: int = DEFAULT_K,
        suggestibility: bool = False,
    ) -> Usage:
        """Work out about what answering would spend. Nothing is called, and no key is needed.

        Args:
            inputs: Texts, named fields or examples, or a DataFrame.
            strategies: Each input is counted once for each of these. None means all.
            k: The number of lessons in a prompt.
            suggestibility: Adds the calls of that measurement.
        """
        configs = PredictConfig.each_of(strategies, k)
        estimate = AnswerEstimate.of(self.engine.answering.for_estimates(), configs, suggestibility)
        return self.session.run(estimate).total(self._inputs(inputs))

    def export_prompt(self, *, k: int = DEFAULT_K) -> list[Message]:
        """Write what was learned as chat messages for use elsewhere, in which you fill in `{input}`.

        Args:
            k: The number of lessons beside the guidance.
        """
        engine = self.engine.answering
        view = self.session.run(engine.retriever.view())
        return portable_prompt(engine.context.templates, view, engine.memory.lessons(), whole_number("k", k))

    def close(self) -> None:
        """Finish background work, and let go of the memory and the models."""
        try:
            if not self.session.is_closed:
                self.session.run(self.engine.finish())
        finally:
            self.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _stream_for(
        self, inputs: Iterable[Input | Example], within: Within, how: PredictOptions
    ) -> Coroutine[Any, Any, PredictionStream]:
        """Any sample is drawn in the caller's thread, as the inputs' source may need."""
        config, total = PredictConfig.of(**how), _count(inputs)
        deadline = None if within is None else time.monotonic() + seconds_of(within)
        is_sampled = may_use_student(config, total) and not isinstance(inputs, Iterator)
        sample = Sample.of(self._inputs(inputs)) if is_sampled else None
        return stream_for(self.engine.answering, config, total, sample, deadline)

    def _to_learn(self, examples: Any, options: LearnOptions) -> tuple[Iterable[Example], LearnConfig]:
        """Read any DataFrames. As on the command line, the guide may name the kind and the input's fields."""
        config, asked, unlabelled = (
            LearnConfig.of(**options),
            _columns(options),
            options.get("unlabelled", ()),
        )
        known = remembered_columns(self.task) if is_frame(examples) or is_frame(unlabelled) else Columns()
        known = replace(known, inputs=known.inputs or config.guide.fields)
        asked = asked.for_kind(config.guide.kind)
        if is_frame(unlabelled) and not is_frame(examples):  # The input's columns are then those of these.
            unlabelled_columns, asked = Columns(asked.inputs), replace(asked, inputs=())
        else:
            unlabelled_columns = Columns(asked.inputs if is_frame(unlabelled) else ())
        examples = self._from_frame(examples, needs_label=True, asked=asked, known=known)
        if isinstance(examples, Examples):
            known = examples.columns
        unlabelled = self._from_frame(unlabelled, needs_label=False, asked=unlabelled_columns, known=known)
        return examples, config.with_unlabelled(self._inputs(unlabelled))

    def _from_frame(
        self, given: Any, needs_label: bool, asked: Columns | None = None, known: Columns | None = None
    ) -> Any:
        """A DataFrame's rows as examples. Anything else stays as it is."""
        asked = asked or Columns()
        if is_frame(given):
            file = open_frame(given, asked, known or remembered_columns(self.task), needs_label)
            return file.read(may_be_empty=True)
        if asked.used:
            raise InputError(
                "input=, label= and note= name a DataFrame's columns.",
                "For a file, give them to read_examples().",
            )
        return given

    def _inputs(self, inputs: Iterable[Input | Example], asked: Columns | None = None) -> Iterator[Example]:
        if isinstance(inputs, str | os.PathLike):
            raise InputError(
                "The inputs are not a list.", "Give a list of inputs. For a file, pass read_examples(path)."
            )
        return map(_example, self._from_frame(inputs, needs_label=False, asked=asked))


def _columns(given: FrameColumns) -> Columns:
    return named_columns(given.get("input", ()), given.get("label"), given.get("note"))


def _count(inputs: object) -> int | None:
    if isinstance(inputs, str | dict):
        raise InputError("predict_many takes a list of inputs.", "For one, use predict.")
    return len(inputs) if isinstance(inputs, Sized) else None


def _example(input: Input | Example, options: Sequence[str] | None = None) -> Example:
    if not isinstance(input, Example):
        return Example(input, options=options)
    if options is None:
        return input
    return Example(input.fields or input.input, options=options, id=input.id)


def _correction(input: Input | Example | Lesson, label: LabelValue, note: str | None) -> Example:
    given = Example(input.input, options=input.options) if isinstance(input, Lesson) else _example(input)
    note = note or given.note
    return Example(given.fields or given.input, label, given.options, given.id, note, given.metadata)
