"""The front door: one task in one memory, with the models that work on it."""

import os
import weakref
from collections.abc import AsyncIterator, Coroutine, Generator, Iterable, Iterator, Sequence, Sized
from contextlib import ExitStack
from itertools import islice
from typing import Any, Self, TypeVar, Unpack

from mentee.core.session import ModelChoice, Workbench
from mentee.errors import InputError
from mentee.example import Example, Input, LabelValue
from mentee.files.columns import Columns
from mentee.files.frames import FrameTable, is_frame, with_columns
from mentee.files.output import added_columns
from mentee.learner.active import find_suspects, suggest
from mentee.learner.arguments import correction_of, example_of, examples_in_frame, methods_of
from mentee.learner.auto.attention import Suspect
from mentee.learner.evaluation.results import Evaluation
from mentee.learner.evaluation.run import AnswerEstimate
from mentee.learner.measuring import EvalOptions, compare_strategies
from mentee.learner.options import LearnConfig, LearnOptions, columns_of
from mentee.learner.portable_prompt import portable_prompt
from mentee.learner.predict import PredictConfig, PredictOptions, Predictor
from mentee.learner.prediction import Prediction, cell_names
from mentee.learner.prompts import load_templates
from mentee.learner.report import LearningReport
from mentee.learner.strategies import DEFAULT_K, DEFAULT_STRATEGY
from mentee.learner.stream import PredictionStream
from mentee.learner.train import Learning
from mentee.memory.memory import DEFAULT_MEMORY, Memory
from mentee.memory.records import Lesson
from mentee.models.calls.budget import Budget
from mentee.models.calls.caller import Caller
from mentee.models.calls.run import Run
from mentee.models.errors import or_model_error
from mentee.models.registry import EmbedderSpec, ModelSpec, Resolver
from mentee.models.request import Message
from mentee.progress import Progress
from mentee.usage import Usage
from mentee.util.background import Background

Frame = TypeVar("Frame")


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
        with ExitStack() as on_refusal:
            self.memory = on_refusal.enter_context(Memory(memory))
            self.task = self.memory.task(task)
            """Its lessons, labels and guidance: all that needs no model."""
            resolver = Resolver(Progress(progress), trust_remote_code)
            self._bench = bench = Workbench(
                self.memory._database, task, ModelChoice(model, critic, embedder), resolver, caller, templates
            )
            self._predictor = Predictor(bench)
            self._learning = Learning(self._predictor)
            if batch:
                caller.batches.reserve_for(self.memory.location, task)
            on_refusal.pop_all()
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
        return self._background.run(self._learn(examples, options))

    async def alearn(
        self, examples: Iterable[Example] = (), **options: Unpack[LearnOptions]
    ) -> LearningReport:
        return await self._background.arun(self._learn(examples, options))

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
        return self._background.run(
            self._predictor.predict(example_of(input, options), PredictConfig.of(**how))
        )

    async def apredict(
        self, input: Input | Example, *, options: Sequence[str] | None = None, **how: Unpack[PredictOptions]
    ) -> Prediction:
        return await self._background.arun(
            self._predictor.predict(example_of(input, options), PredictConfig.of(**how))
        )

    def predict_many(
        self, inputs: Iterable[Input | Example], **how: Unpack[PredictOptions]
    ) -> Generator[Prediction, None, None]:
        """Answer any number of inputs, in order. If it is stopped, the next call reuses what was paid for."""
        stream, examples = self._stream(inputs, PredictConfig.of(**how))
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
        stream, examples = self._stream(inputs, PredictConfig.of(**how))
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
        answers = list(self.predict_many(self._examples(frame, needs_label=False), **how))
        names = cell_names(bool(how.get("reasons")))
        added = added_columns(names, FrameTable(frame).columns)
        labelled: Frame = with_columns(
            frame,
            {own: [one._cells[name] for one in answers] for own, name in zip(added, names, strict=True)},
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
        return self._background.run(
            self._learning.correct(correction_of(input, label, note), author, critique)
        )

    async def acorrect(
        self,
        input: Input | Example | Lesson,
        label: LabelValue,
        *,
        note: str | None = None,
        author: str | None = None,
        critique: bool = True,
    ) -> Lesson:
        return await self._background.arun(
            self._learning.correct(correction_of(input, label, note), author, critique)
        )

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
        examples = self._examples(examples, needs_label=True)
        return self._background.run(compare_strategies(self._predictor, examples, **options))

    async def aevaluate(
        self, examples: Iterable[Example] | None = None, **options: Unpack[EvalOptions]
    ) -> Evaluation:
        examples = self._examples(examples, needs_label=True)
        return await self._background.arun(compare_strategies(self._predictor, examples, **options))

    def distil(self) -> LearningReport:
        """Bring the guidance up to date with the critiques."""
        report = LearningReport()
        self._background.run(self._learning.distil(report))
        return report

    def search(self, query: str, *, limit: int = 10) -> list[Lesson]:
        """Lessons that hold the query's words, then those nearest to it in meaning."""
        return self._background.run(or_model_error(self._predictor.search(query, limit)))

    def suspects(self, *, limit: int = 20) -> list[Suspect]:
        """Lessons whose labels look wrong, the likeliest mistakes first. No model is called."""
        return self._background.run(or_model_error(find_suspects(self._predictor, limit)))

    def suggest(self, inputs: Iterable[Input | Example], *, limit: int = 20) -> list[Prediction]:
        """The inputs most worth labelling next, each with the classifier's guess. No model is called."""
        return self._background.run(
            or_model_error(
                suggest(
                    self._predictor, list(map(example_of, self._examples(inputs, needs_label=False))), limit
                )
            )
        )

    def reembed(self, embedder: EmbedderSpec | None = None) -> None:
        """Embed every lesson again, with another embedder if one is given."""
        self._background.run(
            or_model_error(self._predictor.embedding.switch(Run(self._bench.caller), embedder))
        )

    def estimate_learning(self, examples: Iterable[Example] = (), **options: Unpack[LearnOptions]) -> Usage:
        """About what `learn` would spend. Nothing is called or stored."""
        examples = self._examples(examples, needs_label=True)
        return self._background.run(self._learning.estimate(examples, LearnConfig.of(examples, options)))

    def estimate_answering(
        self,
        inputs: Iterable[Input | Example],
        *,
        strategies: Sequence[str] | None = (DEFAULT_STRATEGY,),
        k: int = DEFAULT_K,
        suggestibility: bool = False,
    ) -> Usage:
        """About what answering with each of these strategies would spend. Nothing is called."""
        estimate = AnswerEstimate(self._predictor, methods_of(strategies, k), suggestibility)
        self._background.run(estimate.open())
        return estimate.total(map(example_of, self._examples(inputs, needs_label=False)))

    def export_prompt(self, *, k: int = DEFAULT_K) -> list[Message]:
        """Chat messages with the guidance and `k` lessons, for use elsewhere. Fill in `{input}`."""
        view = self._background.run(self._predictor.recall.view())
        return portable_prompt(self._bench.templates, view, self.task.lessons(), k)

    def close(self) -> None:
        try:
            if self._close.alive:
                self._background.run(self._predictor.finish())
        finally:
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _columns(self) -> Columns:
        return columns_of(self._background.run(self._bench.find_task()))

    def _examples(self, given: Any, needs_label: bool) -> Any:
        return examples_in_frame(given, self._columns(), needs_label) if is_frame(given) else given

    def _learn(
        self, examples: Iterable[Example], options: LearnOptions
    ) -> Coroutine[Any, Any, LearningReport]:
        examples = self._examples(examples, needs_label=True)
        return self._learning.learn(examples, LearnConfig.of(examples, options))

    def _stream(
        self, inputs: Iterable[Input | Example], method: PredictConfig
    ) -> tuple[PredictionStream, Iterator[Example]]:
        if isinstance(inputs, str | dict):
            raise InputError("predict_many takes a list of inputs. For one, use predict.")
        inputs = self._examples(inputs, needs_label=False)
        total = len(inputs) if isinstance(inputs, Sized) else None
        return PredictionStream(self._predictor, method, total), map(example_of, inputs)
