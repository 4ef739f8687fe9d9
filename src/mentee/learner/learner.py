"""The front door: one task in one memory, with the models that work on it."""

import os
from collections.abc import AsyncIterator, Generator, Iterable, Iterator, Sequence, Sized
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Self, TypeVar

from mentee.core.session import ModelChoice
from mentee.errors import InputError
from mentee.example import Example, Input, LabelValue
from mentee.files.columns import Columns
from mentee.files.examples import Column, Examples, named_columns, open_frame
from mentee.files.frames import FrameTable, is_frame, with_columns
from mentee.files.output import added_columns
from mentee.learner import active
from mentee.learner.active import Suspect
from mentee.learner.conflicts import Conflict, find_conflicts
from mentee.learner.discovery.groups import DEFAULT_ROWS, DiscoveryConfig, discover, split_label
from mentee.learner.discovery.results import Discovery
from mentee.learner.engine import Engine
from mentee.learner.evaluation.results import Evaluation
from mentee.learner.gate import SnapshotReport
from mentee.learner.improve.results import Improvement
from mentee.learner.improve.run import DEFAULT_ROUNDS, ImproveConfig, estimate_improving, improve
from mentee.learner.options import EvalConfig, LearnConfig, PredictConfig, Schema, Scorer
from mentee.learner.prediction import Prediction, cell_names, cells_of
from mentee.learner.prompts import DEFAULT_K, portable_prompt
from mentee.learner.report import LearningReport
from mentee.learner.runner import Runner, RunnerConfig
from mentee.learner.strategies import DEFAULT_STRATEGY
from mentee.learner.suggest import Suggestion, suggest
from mentee.memory.memory import DEFAULT_MEMORY
from mentee.memory.records import Lesson
from mentee.models.errors import or_model_error
from mentee.models.registry import EmbedderSpec, ModelSpec
from mentee.models.request import Message
from mentee.usage import Usage
from mentee.util.arguments import whole_number

Frame = TypeVar("Frame")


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
        model: ModelSpec | None = None,
        critic: ModelSpec | None = None,
        embedder: EmbedderSpec | None = None,
        concurrency: int | None = None,
        max_cost: float | None = None,
        max_calls: int | None = None,
        batch: bool = False,
        prompts: str | os.PathLike[str] | None = None,
        progress: bool = True,
        trust_remote_code: bool = False,
        snapshot: str | None = None,
    ) -> None:
        config = RunnerConfig(
            memory=memory,
            task=task,
            choice=ModelChoice(model, critic, embedder),
            concurrency=concurrency,
            max_cost=max_cost,
            max_calls=max_calls,
            batch=batch,
            prompts=prompts,
            progress=progress,
            trust_remote_code=trust_remote_code,
            snapshot=snapshot,
        )
        self._runner = Runner(config)
        self.memory = self._runner.memory
        self.task = self.memory.task(task)

    @property
    def usage(self) -> Usage:
        """All that this learner has spent. Replies taken from a journal are not in it."""
        return self._runner.usage

    def learn(
        self,
        examples: Iterable[Example] = (),
        *,
        instruction: str | None = None,
        guide: str | os.PathLike[str] | None = None,
        kind: str | None = None,
        mask: Sequence[str] = (),
        max_critiques: int | None = None,
        trials: int | None = None,
        distil: bool = True,
        override: bool = False,
        unlabelled: Iterable[Input | Example] = (),
        probe: str | None = None,
        author: str | None = None,
        schema: Schema | None = None,
        input: Column | Sequence[Column] = (),
        label: Column | Sequence[Column] | None = None,
        note: Column | None = None,
    ) -> LearningReport:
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
        config = LearnConfig.of(
            instruction, guide, kind, mask, max_critiques, trials, distil, override, probe, author, schema
        )
        examples, config = self._to_learn(examples, unlabelled, named_columns(input, label, note), config)
        return self._runner.run(self._engine.learn(examples, config))

    async def alearn(
        self,
        examples: Iterable[Example] = (),
        *,
        instruction: str | None = None,
        guide: str | os.PathLike[str] | None = None,
        kind: str | None = None,
        mask: Sequence[str] = (),
        max_critiques: int | None = None,
        trials: int | None = None,
        distil: bool = True,
        override: bool = False,
        unlabelled: Iterable[Input | Example] = (),
        probe: str | None = None,
        author: str | None = None,
        schema: Schema | None = None,
        input: Column | Sequence[Column] = (),
        label: Column | Sequence[Column] | None = None,
        note: Column | None = None,
    ) -> LearningReport:
        """The async form of `learn`, with the same arguments."""
        config = LearnConfig.of(
            instruction, guide, kind, mask, max_critiques, trials, distil, override, probe, author, schema
        )
        examples, config = self._to_learn(examples, unlabelled, named_columns(input, label, note), config)
        return await self._runner.arun(self._engine.learn(examples, config))

    def estimate_learning(
        self,
        examples: Iterable[Example] = (),
        *,
        instruction: str | None = None,
        guide: str | os.PathLike[str] | None = None,
        kind: str | None = None,
        mask: Sequence[str] = (),
        max_critiques: int | None = None,
        trials: int | None = None,
        distil: bool = True,
        override: bool = False,
        unlabelled: Iterable[Input | Example] = (),
        probe: str | None = None,
        author: str | None = None,
        schema: Schema | None = None,
        input: Column | Sequence[Column] = (),
        label: Column | Sequence[Column] | None = None,
        note: Column | None = None,
    ) -> Usage:
        """Work out about what `learn` would spend with the same arguments. Nothing is called or stored."""
        config = LearnConfig.of(
            instruction, guide, kind, mask, max_critiques, trials, distil, override, probe, author, schema
        )
        examples, config = self._to_learn(examples, unlabelled, named_columns(input, label, note), config)
        return self._runner.estimate_learning(examples, config)

    def predict(
        self,
        input: Input | Example,
        *,
        options: Sequence[str] | None = None,
        strategy: str = DEFAULT_STRATEGY,
        k: int = DEFAULT_K,
        min_confidence: float | None = None,
        target_accuracy: float | None = None,
        reasons: bool = False,
    ) -> Prediction:
        """Answer one input.

        Args:
            input: A text, named fields or an example.
            options: The answers to choose from, if it is a multiple-choice question.
            strategy: The way of answering.
            k: The number of lessons in a prompt.
            min_confidence: It abstains below this confidence.
            target_accuracy: It abstains as needed for its answers to be about this accurate.
            reasons: Adds a short reason to the answer.
        """
        config = PredictConfig.of(strategy, k, min_confidence, target_accuracy, reasons)
        return self._runner.run(self._engine.predictor.predict(_example(input, options), config))

    async def apredict(
        self,
        input: Input | Example,
        *,
        options: Sequence[str] | None = None,
        strategy: str = DEFAULT_STRATEGY,
        k: int = DEFAULT_K,
        min_confidence: float | None = None,
        target_accuracy: float | None = None,
        reasons: bool = False,
    ) -> Prediction:
        """The async form of `predict`, with the same arguments."""
        config = PredictConfig.of(strategy, k, min_confidence, target_accuracy, reasons)
        return await self._runner.arun(self._engine.predictor.predict(_example(input, options), config))

    def predict_many(
        self,
        inputs: Iterable[Input | Example],
        *,
        strategy: str = DEFAULT_STRATEGY,
        k: int = DEFAULT_K,
        min_confidence: float | None = None,
        target_accuracy: float | None = None,
        reasons: bool = False,
    ) -> Generator[Prediction, None, None]:
        """Answer any number of inputs, in order. If it is stopped, the next call reuses what was paid for.

        Args:
            inputs: Texts, named fields or examples, or a DataFrame. They are read as they are needed.
            strategy, k, min_confidence, target_accuracy, reasons: As for `predict`.
        """
        config = PredictConfig.of(strategy, k, min_confidence, target_accuracy, reasons)
        total = _count(inputs)
        yield from self._runner.predict_many(self._inputs(inputs), config, total)

    async def apredict_many(
        self,
        inputs: Iterable[Input | Example],
        *,
        strategy: str = DEFAULT_STRATEGY,
        k: int = DEFAULT_K,
        min_confidence: float | None = None,
        target_accuracy: float | None = None,
        reasons: bool = False,
    ) -> AsyncIterator[Prediction]:
        """The async form of `predict_many`, with the same arguments."""
        config = PredictConfig.of(strategy, k, min_confidence, target_accuracy, reasons)
        total = _count(inputs)
        async with aclosing(self._runner.apredict_many(self._inputs(inputs), config, total)) as predictions:
            async for prediction in predictions:
                yield prediction

    def predict_frame(
        self,
        frame: Frame,
        *,
        strategy: str = DEFAULT_STRATEGY,
        k: int = DEFAULT_K,
        min_confidence: float | None = None,
        target_accuracy: float | None = None,
        reasons: bool = False,
        input: Column | Sequence[Column] = (),
        label: Column | Sequence[Column] | None = None,
        note: Column | None = None,
    ) -> Frame:
        """Return a copy of a DataFrame with the columns that `mentee predict --output` adds.

        Args:
            frame: A pandas or Polars DataFrame.
            strategy, k, min_confidence, target_accuracy, reasons: As for `predict`.
            input: The column that holds the input, or a column for each of its fields.
            label, note: Columns that are not the input, and that the model must not see.
        """
        config = PredictConfig.of(strategy, k, min_confidence, target_accuracy, reasons)
        examples = self._from_frame(frame, needs_label=False, asked=named_columns(input, label, note))
        rows = list(map(cells_of, self._runner.predict_many(examples, config)))
        names = cell_names(reasons, self._engine.answering_memory.info().fields)
        added = added_columns(names, FrameTable(frame).columns)
        columns = {column: [row.get(name) for row in rows] for column, name in zip(added, names, strict=True)}
        labelled: Frame = with_columns(frame, columns)
        return labelled

    def correct(
        self,
        input: Input | Example | Lesson,
        label: LabelValue,
        *,
        note: str | None = None,
        author: str | None = None,
        critique: bool = True,
    ) -> Lesson:
        """Give an input its right label, which outranks any file's. The next prediction can draw on it.

        Args:
            input: A text, named fields or a lesson. For options or metadata, pass an `Example`.
            label: The right label. For a record, the fields to change, where None removes one.
            note: Why it is right.
            author: Who says so, for the lesson's history.
            critique: Whether to call the critic, which happens after the correction is saved.
        """
        return self._runner.run(self._engine.correct(_correction(input, label, note), author, critique))

    async def acorrect(
        self,
        input: Input | Example | Lesson,
        label: LabelValue,
        *,
        note: str | None = None,
        author: str | None = None,
        critique: bool = True,
    ) -> Lesson:
        """The async form of `correct`, with the same arguments."""
        return await self._runner.arun(
            self._engine.correct(_correction(input, label, note), author, critique)
        )

    def evaluate(
        self,
        examples: Iterable[Example] | None = None,
        *,
        strategies: Sequence[str] | None = None,
        k: int = DEFAULT_K,
        holdout: float | None = None,
        folds: int | None = None,
        seed: int = 0,
        suggestibility: bool = False,
        fresh: bool = False,
        curve: bool = False,
        scorer: Scorer | None = None,
        judge: str | None = None,
        input: Column | Sequence[Column] = (),
        label: Column | Sequence[Column] | None = None,
        note: Column | None = None,
    ) -> Evaluation:
        """Compare strategies on labelled examples, or on lessons that are held out for it.

        Args:
            examples: Labelled examples that were not learned, or a DataFrame.
            strategies: Those to compare, or None for all. `no_llm` is always among them.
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
        config = EvalConfig.of(
            strategies, k, holdout, folds, seed, suggestibility, fresh, curve, scorer, judge
        )
        examples = self._from_frame(examples, needs_label=True, asked=named_columns(input, label, note))
        return self._runner.run(self._engine.evaluate(examples, config))

    async def aevaluate(
        self,
        examples: Iterable[Example] | None = None,
        *,
        strategies: Sequence[str] | None = None,
        k: int = DEFAULT_K,
        holdout: float | None = None,
        folds: int | None = None,
        seed: int = 0,
        suggestibility: bool = False,
        fresh: bool = False,
        curve: bool = False,
        scorer: Scorer | None = None,
        judge: str | None = None,
        input: Column | Sequence[Column] = (),
        label: Column | Sequence[Column] | None = None,
        note: Column | None = None,
    ) -> Evaluation:
        """The async form of `evaluate`, with the same arguments."""
        config = EvalConfig.of(
            strategies, k, holdout, folds, seed, suggestibility, fresh, curve, scorer, judge
        )
        examples = self._from_frame(examples, needs_label=True, asked=named_columns(input, label, note))
        return await self._runner.arun(self._engine.evaluate(examples, config))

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
        return self._runner.run(self._engine.snapshot(name, examples, PredictConfig.of(strategy, k)))

    def distil(self, *, force: bool = False) -> LearningReport:
        """Bring the guidance up to date with the critiques, and test its rules.

        Args:
            force: Draws every rule afresh, even if nothing has changed.
        """
        report = LearningReport()
        self._runner.run(self._engine.distil(report, force))
        return report

    def conflicts(self, *, limit: int = 10) -> list[Conflict]:
        """List the lessons that a written rule or a new label may contradict. No model is called.

        Args:
            limit: The most lessons to return for each rule or label, the nearest first.
        """
        finding = find_conflicts(self._engine.resources, whole_number("limit", limit))
        return self._runner.run(or_model_error(finding))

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
        return self._runner.run(improve(self._engine.resources.context, config))

    def estimate_improving(self, *, rounds: int = DEFAULT_ROUNDS, seed: int = 0) -> Usage:
        """Work out about what `improve` would spend. Nothing is called.

        Args:
            rounds, seed: As for `improve`.
        """
        context = self._engine.resources.context.for_estimates()
        return self._runner.run(estimate_improving(context, ImproveConfig.of(rounds, seed)))

    def search(self, query: str, *, limit: int = 10) -> list[Lesson]:
        """Find the lessons that hold the query's words, and then those nearest to it in meaning.

        Args:
            query: Any text.
            limit: The most lessons to return.
        """
        return self._runner.run(or_model_error(self._engine.search(query, whole_number("limit", limit))))

    def suspects(self, *, limit: int = 20) -> list[Suspect]:
        """List the lessons whose labels look wrong, the likeliest mistakes first. No model is called.

        Args:
            limit: The most lessons to return.
        """
        finding = active.find_suspects(self._engine.live_predictor, whole_number("limit", limit))
        return self._runner.run(or_model_error(finding))

    def suggest(
        self,
        inputs: Iterable[Input | Example],
        *,
        limit: int = 20,
        seed: int = 0,
        input: Column | Sequence[Column] = (),
    ) -> list[Suggestion]:
        """Choose the inputs most worth labelling next, each with the classifier's guess. No model is called.

        Before there are lessons, they are simply varied. After that, one in ten is drawn at random.

        Args:
            inputs: Unlabelled texts, named fields or examples, or a DataFrame.
            limit: The most inputs to return.
            seed: Decides which inputs are drawn at random.
            input: A DataFrame's input column, or a column for each field.
        """
        examples, limit = list(self._inputs(inputs, named_columns(input))), whole_number("limit", limit)
        return self._runner.run(or_model_error(suggest(self._engine.live_predictor, examples, limit, seed)))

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
        return self._runner.run(or_model_error(discover(self._engine.resources, examples, config)))

    def propose_split(self, label: LabelValue, *, groups: int | None = None, seed: int = 0) -> Discovery:
        """Propose how a label's lessons divide. No model is called, and nothing is changed.

        Args:
            label: The label.
            groups: The number of parts. By default, the number from 2 to 5 that suits the lessons.
            seed: Decides where the clustering starts.
        """
        return self._runner.run(or_model_error(split_label(self._engine.resources, label, groups, int(seed))))

    def reembed(self, embedder: EmbedderSpec | None = None) -> None:
        """Embed every lesson again.

        Args:
            embedder: The one to switch the task to. By default it keeps its own.
        """
        self._runner.reembed(embedder)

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
        return self._runner.estimate_answering(self._inputs(inputs), configs, suggestibility)

    def export_prompt(self, *, k: int = DEFAULT_K) -> list[Message]:
        """Write what was learned as chat messages for use elsewhere, in which you fill in `{input}`.

        Args:
            k: The number of lessons beside the guidance.
        """
        predictor = self._engine.predictor
        view = self._runner.run(predictor.resources.retriever.view())
        lessons = self._engine.answering_memory.lessons()
        return portable_prompt(predictor.context.templates, view, lessons, whole_number("k", k))

    def close(self) -> None:
        """Finish background work, and let go of the memory and the models."""
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _engine(self) -> Engine:
        return self._runner.engine

    def _to_learn(
        self, examples: Any, unlabelled: Any, asked: Columns, config: LearnConfig
    ) -> tuple[Iterable[Example], LearnConfig]:
        """As on the command line, the guide may name the kind and the input's fields."""
        known = self._runner.columns() if is_frame(examples) or is_frame(unlabelled) else Columns()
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
            file = open_frame(given, asked, known or self._runner.columns(), needs_label)
            return file.read(may_be_empty=True)
        if asked.used:
            raise InputError(
                "input=, label= and note= name a DataFrame's columns. "
                "For a file, give them to read_examples()."
            )
        return given

    def _inputs(self, inputs: Iterable[Input | Example], asked: Columns | None = None) -> Iterator[Example]:
        if isinstance(inputs, str | os.PathLike):
            raise InputError("Give a list of inputs. For a file, pass read_examples(path).")
        return map(_example, self._from_frame(inputs, needs_label=False, asked=asked))


def _count(inputs: object) -> int | None:
    if isinstance(inputs, str | dict):
        raise InputError("predict_many takes a list of inputs. For one, use predict.")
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
