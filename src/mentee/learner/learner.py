"""The front door: one task in one memory, with the models that work on it."""

import os
import weakref
from collections.abc import AsyncIterator, Coroutine, Generator, Iterable, Iterator, Sequence, Sized
from itertools import islice
from typing import Any, Self, TypedDict, TypeVar, Unpack

from mentee.background import Background
from mentee.engine.embedding import Embedding
from mentee.engine.workbench import Chosen, Workbench
from mentee.errors import InputError, ModelError
from mentee.example import Example, Input, LabelValue
from mentee.files.columns import Columns
from mentee.files.examples import ExampleFile, Examples
from mentee.files.frames import FrameTable, is_frame, with_columns
from mentee.files.output import added_columns
from mentee.learner.auto.attention import Suspect
from mentee.learner.auto.lists import find_suspects, suggest
from mentee.learner.course import Course, LearnOptions, columns_of
from mentee.learner.evaluating import AnswerEstimate, evaluate
from mentee.learner.evaluation import Evaluation
from mentee.learner.folding import evaluate_folds
from mentee.learner.intake import usable_examples
from mentee.learner.learning import Learning
from mentee.learner.portable_prompt import portable_prompt
from mentee.learner.predicting import Method, PredictOptions, Predictor
from mentee.learner.prediction import Prediction, cell_names
from mentee.learner.prompting import load_templates
from mentee.learner.report import LearningReport
from mentee.learner.strategies import DEFAULT_K, DEFAULT_STRATEGY, STRATEGIES, strategy_named
from mentee.learner.streaming import PredictionStream
from mentee.memory.memory import DEFAULT_MEMORY, Memory
from mentee.memory.records import Lesson
from mentee.memory.teaching import Giving
from mentee.models.calls.budget import Budget
from mentee.models.calls.caller import Caller
from mentee.models.calls.run import Run
from mentee.models.faults import Fault
from mentee.models.request import Message
from mentee.models.specs import EmbedderSpec, ModelSpec, Resolver
from mentee.progress import Progress
from mentee.usage import Usage

Result = TypeVar("Result")
Frame = TypeVar("Frame")


class EvalOptions(TypedDict, total=False):
    strategies: Sequence[str] | None
    k: int
    holdout: float | None
    folds: int | None
    seed: int
    suggestibility: bool
    fresh: bool


class Learner:
    """Teaches a frozen model a task, and answers with what it has learned.

    Args:
        memory: A file, or a PostgreSQL URL. It is created when something is first learned.
        task: The task's name in that memory.
        model: A spec such as `"local"` or `"openai:NAME"`, or a function from chat messages to a reply's
            text. By default, the model that the task was taught with, or else `"local"`.
        critic: The model that writes critiques and guidance. By default, `model`.
        embedder: A spec, or a function from a list of texts to their vectors.
        concurrency: The most calls in flight at once.
        max_cost: A hard cap in US dollars on all that this learner does; `max_calls` caps calls alike.
        batch: `learn` and `predict_many` go by OpenAI's Batch API. Call them again later to collect.
        prompts: A folder of templates that replace the built-in ones of the same name.
        progress: Whether to show progress on standard error.
        trust_remote_code: Lets a sentence-transformers embedder run code from its repository.

    Methods that begin with `a` are the async forms. All may be called from any thread or event loop.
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
    ) -> None:
        caller, templates = Caller(Budget(max_cost, max_calls), concurrency, batch), load_templates(prompts)
        self.memory = Memory(memory)
        self.task = self.memory.task(task)
        """Its lessons, labels and guidance: all that needs no model."""
        resolver = Resolver(Progress(progress), trust_remote_code)
        self._bench = bench = Workbench(
            self.memory._database, task, Chosen(model, critic, embedder), resolver, caller, templates
        )
        self._embedding = Embedding(bench)
        self._predictor = Predictor(bench, self._embedding)
        self._learning = Learning(bench, self._embedding, self._predictor)
        if batch:
            caller.batches.reserve_for(self.memory.location, task)
        self._background = background = Background()
        self._close = weakref.finalize(self, lambda: background.close(bench.close()))

    @property
    def usage(self) -> Usage:
        """All that this learner has spent. Replies taken from a journal are not in it."""
        return self._bench.caller.budget.spent

    def learn(self, examples: Iterable[Example] = (), **options: Unpack[LearnOptions]) -> LearningReport:
        """Store, critique and distil what is new among these examples or in this DataFrame. It resumes.

        Args:
            instruction: What the task is.
            guide: A TOML file that describes the task. With one, no examples are needed.
            kind: `"labels"`, `"scale"` or `"tags"`, for a new task.
            mask: Personal data to replace: `"email"`, `"phone"`, `"card"`, `"all"` or `"NAME=PATTERN"`.
            max_critiques: Only this many (100), that teach most, are critiqued. 0 calls no model.
            trials: The lessons (60) that the model is tried on, to fit `auto`.
            distil: Whether to bring the guidance up to date. True by default.
            override: Lets the examples undo corrections and forgetting.
        """
        examples = self._labelled(examples)
        return self._background.run(self._learning.learn(examples, Course.of(examples, options)))

    async def alearn(
        self, examples: Iterable[Example] = (), **options: Unpack[LearnOptions]
    ) -> LearningReport:
        examples = self._labelled(examples)
        return await self._background.arun(self._learning.learn(examples, Course.of(examples, options)))

    def predict(
        self, input: Input | Example, *, options: Sequence[str] | None = None, **how: Unpack[PredictOptions]
    ) -> Prediction:
        """Answer one input.

        Args:
            options: Those of a multiple-choice question.
            strategy: `"auto"` by default.
            k: The lessons (5) in a prompt.
            min_confidence: Below this, it abstains.
            target_accuracy: It abstains as needed for its answers to be about this accurate.
            reasons: Adds a short reason to the answer.
        """
        return self._background.run(self._predictor.predict(_example(input, options), Method.of(**how)))

    async def apredict(
        self, input: Input | Example, *, options: Sequence[str] | None = None, **how: Unpack[PredictOptions]
    ) -> Prediction:
        return await self._background.arun(
            self._predictor.predict(_example(input, options), Method.of(**how))
        )

    def predict_many(
        self, inputs: Iterable[Input | Example], **how: Unpack[PredictOptions]
    ) -> Generator[Prediction, None, None]:
        """Answer any number of inputs, in order. If it is stopped, the next call reuses what was paid for."""
        stream, examples = self._stream(inputs, Method.of(**how))
        run, is_finished = self._background.run, False
        try:
            run(stream.open("Predicting"))
            while (batch := list(islice(examples, stream.room))) or stream.is_busy:
                yield from run(stream.advance(batch))
            is_finished = True
        finally:
            if not self._background.is_closed:
                run(stream.close(is_finished))

    async def apredict_many(
        self, inputs: Iterable[Input | Example], **how: Unpack[PredictOptions]
    ) -> AsyncIterator[Prediction]:
        stream, examples = self._stream(inputs, Method.of(**how))
        run, is_finished = self._background.arun, False
        try:
            await run(stream.open("Predicting"))
            while (batch := list(islice(examples, stream.room))) or stream.is_busy:
                for prediction in await run(stream.advance(batch)):
                    yield prediction
            is_finished = True
        finally:
            if not self._background.is_closed:
                await run(stream.close(is_finished))

    def predict_frame(self, frame: Frame, **how: Unpack[PredictOptions]) -> Frame:
        """A copy of a pandas or Polars DataFrame, with the columns that `mentee predict --output` adds."""
        answers, names = (
            list(self.predict_many(self._unlabelled(frame), **how)),
            cell_names(bool(how.get("reasons"))),
        )
        added = added_columns(names, FrameTable(frame).columns)
        labelled: Frame = with_columns(
            frame, {own: [one.cells[name] for one in answers] for own, name in zip(added, names, strict=True)}
        )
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

        It is saved before the critic is called. For options or metadata, pass an `Example`.
        """
        return self._background.run(self._correct(input, label, note, author, critique))

    async def acorrect(
        self,
        input: Input | Example | Lesson,
        label: LabelValue,
        *,
        note: str | None = None,
        author: str | None = None,
        critique: bool = True,
    ) -> Lesson:
        return await self._background.arun(self._correct(input, label, note, author, critique))

    def evaluate(
        self, examples: Iterable[Example] | None = None, **options: Unpack[EvalOptions]
    ) -> Evaluation:
        """Compare strategies on labelled examples, or on lessons that are held out for it.

        Args:
            strategies: By default, all. `no_llm` is always among them.
            k: The lessons (5) in a prompt.
            holdout, folds, seed: Instead of examples, a share of the lessons, or all in this many parts.
            suggestibility: Also measures how far a wrong critique is obeyed, for four more calls a row.
            fresh: Reuses no earlier reply.
        """
        return self._background.run(self._evaluate(examples, **options))

    async def aevaluate(
        self, examples: Iterable[Example] | None = None, **options: Unpack[EvalOptions]
    ) -> Evaluation:
        return await self._background.arun(self._evaluate(examples, **options))

    def distil(self) -> LearningReport:
        """Bring the guidance up to date with the critiques."""
        report = LearningReport()
        self._background.run(self._learning.distil(report))
        return report

    def search(self, query: str, *, limit: int = 10) -> list[Lesson]:
        """Lessons that hold the query's words, then those nearest to it in meaning."""
        return self._background.run(_or_model_error(self._predictor.search(query, limit)))

    def suspects(self, *, limit: int = 20) -> list[Suspect]:
        """Lessons whose labels look wrong, the likeliest mistakes first. No model is called."""
        return self._background.run(_or_model_error(find_suspects(self._predictor, limit)))

    def suggest(self, inputs: Iterable[Input | Example], *, limit: int = 20) -> list[Prediction]:
        """The inputs most worth labelling next, each with the classifier's guess. No model is called."""
        return self._background.run(
            _or_model_error(suggest(self._predictor, list(map(_example, self._unlabelled(inputs))), limit))
        )

    def reembed(self, embedder: EmbedderSpec | None = None) -> None:
        """Embed every lesson again, with another embedder if one is given."""
        self._background.run(_or_model_error(self._embedding.switch(Run(self._bench.caller), embedder)))

    def estimate_learning(self, examples: Iterable[Example] = (), **options: Unpack[LearnOptions]) -> Usage:
        """About what `learn` would spend. Nothing is called or stored."""
        examples = self._labelled(examples)
        return self._background.run(self._learning.estimate(examples, Course.of(examples, options)))

    def estimate_answering(
        self,
        inputs: Iterable[Input | Example],
        *,
        strategies: Sequence[str] | None = (DEFAULT_STRATEGY,),
        k: int = DEFAULT_K,
        suggestibility: bool = False,
    ) -> Usage:
        """About what answering with each of these strategies would spend. Nothing is called."""
        estimate = AnswerEstimate(self._predictor, _methods(strategies, k), suggestibility)
        self._background.run(estimate.open())
        return estimate.total(map(_example, self._unlabelled(inputs)))

    def export_prompt(self, *, k: int = DEFAULT_K) -> list[Message]:
        """Chat messages with the guidance and `k` lessons, for use elsewhere. Fill in `{input}`."""
        view = self._background.run(self._predictor.recall.view())
        return portable_prompt(self._bench.templates, view, self.task.lessons(), k)

    def close(self) -> None:
        try:
            if self._close.alive:
                self._background.run(self._predictor.fitter.finish())
                self._background.run(self._predictor.recall.indexing.finish())
        finally:
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _columns(self) -> Columns:
        return columns_of(self._background.run(self._bench.find_task()))

    def _get_ready(self, how: PredictOptions) -> None:
        """Do once what each of several workers would otherwise do for itself."""
        self._background.run(_or_model_error(self._predictor.get_ready(Method.of(**how))))

    def _labelled(self, examples: Iterable[Example]) -> Iterable[Example]:
        return self._read_frame(examples, needs_label=True) if is_frame(examples) else examples

    def _unlabelled(self, inputs: Any) -> Iterable[Input | Example]:
        return self._read_frame(inputs, needs_label=False) if is_frame(inputs) else inputs

    def _read_frame(self, frame: Any, needs_label: bool) -> Examples:
        file = ExampleFile(frame, Columns(), self._columns(), needs_label=needs_label)
        return file.read() if len(frame) else Examples([], file.columns)

    def _evaluate(
        self,
        examples: Iterable[Example] | None,
        strategies: Sequence[str] | None = None,
        k: int = DEFAULT_K,
        holdout: float | None = None,
        folds: int | None = None,
        seed: int = 0,
        suggestibility: bool = False,
        fresh: bool = False,
    ) -> Coroutine[Any, Any, Evaluation]:
        methods = _methods(strategies, k)
        if self._bench.caller.batches.submits:
            raise InputError("evaluate needs its answers now. Use a learner without batch=True.")
        if examples is None and not suggestibility:
            return evaluate_folds(self._bench, methods, holdout, folds, seed, fresh)
        if examples is None or holdout or folds:
            raise InputError(
                "holdout and folds test on the lessons. They go without examples or suggestibility."
            )
        return evaluate(
            self._predictor, usable_examples(self._labelled(examples))[0], methods, fresh, suggestibility
        )

    def _stream(
        self, inputs: Iterable[Input | Example], method: Method
    ) -> tuple[PredictionStream, Iterator[Example]]:
        if isinstance(inputs, str | dict):
            raise InputError("predict_many takes a list of inputs. For one, use predict.")
        inputs = self._unlabelled(inputs)
        total = len(inputs) if isinstance(inputs, Sized) else None
        return PredictionStream(self._predictor, method, total), map(_example, inputs)

    def _correct(
        self,
        input: Input | Example | Lesson,
        label: LabelValue,
        note: str | None,
        author: str | None,
        critique: bool,
    ) -> Coroutine[Any, Any, Lesson]:
        given = Example(input.input, options=input.options) if isinstance(input, Lesson) else _example(input)
        example = Example(given.input, label, given.options, given.id, note or given.note, given.metadata)
        return self._learning.correct(
            example, Course(Giving("correction", author), max_critiques=None if critique else 0)
        )


def _example(input: Input | Example, options: Sequence[str] | None = None) -> Example:
    if isinstance(input, Example):
        return input if options is None else Example(input.input, options=options, id=input.id)
    return Example(input, options=options)


def _methods(strategies: Sequence[str] | None, k: int) -> list[Method]:
    names = [strategies] if isinstance(strategies, str) else strategies or [one.name for one in STRATEGIES]
    return list(dict.fromkeys(Method(strategy_named(name), k) for name in names))


async def _or_model_error(work: Coroutine[Any, Any, Result]) -> Result:
    try:
        return await work
    except Fault as fault:
        raise ModelError(f"Embedding failed: {fault}. Run again to go on.") from None
