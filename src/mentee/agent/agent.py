"""The front door to the agent, which remembers the steps that worked and the advice that helped."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, Unpack

from mentee.agent.advisor import Person
from mentee.agent.behaviour import Behaviour
from mentee.agent.episode import Episode
from mentee.agent.loop import OnStep
from mentee.agent.prompts import load_templates
from mentee.agent.questions import Question, Row, question_of, read_rows, refuse_among_documents
from mentee.agent.runner import AgentRunner
from mentee.agent.sara_files import import_files, read_sara_files
from mentee.agent.tools import ToolFunction
from mentee.agent.train import AdviceReport, learn
from mentee.memory import tasks
from mentee.memory.agent import advice, episodes
from mentee.memory.agent.advice import Advice
from mentee.memory.memory import DEFAULT_MEMORY
from mentee.memory.records import Lesson
from mentee.messages import Fix, Term, notify
from mentee.models.registry import ModelSpec
from mentee.session import BackgroundSession, SessionOptions
from mentee.usage import Usage
from mentee.util.arguments import whole_number
from mentee.util.text import counted, storable

_Path = str | os.PathLike[str]
_Questions = _Path | Iterable[Row]


class Agent:
    """Answers questions by searching and calling tools, and asks an advisor when it is stuck.

    Close it when you are done, or use it in a `with` block.

    Args:
        memory: A file, or a PostgreSQL URL, that holds the episodes, advice, corrections and rules.
        task: The name of their task in that memory.
        model: The model that searches and answers: a spec, or a function from chat messages to text.
        advisor: The model that advises, and takes over failures in learning. By default, `model`.
        judge: The model that compares answers with the truth while learning. By default, `advisor`.
        embedder: A spec, or a function from a list of texts to their vectors.
        docs: A folder of documents to search, for questions that bring no context of their own.
        database: A SQLite file, which the agent may query with the tool `sql`.
        tools: Functions that the agent may call. It is shown their names, signatures and docstrings.
        person: A function that is given the situation and returns a person's advice, which is then stored.
        published: Behave as SARA does, with none of our additions.
        advice: Whether the agent has an advisor.
        use_memory: Whether anything that `learn` stored is used: advice and episodes.
        reflections: Whether stored advice is shown with the reflection on why it helped.
        use_corrections: Whether the agent is shown corrections. Switch it off to measure the agent.
        max_steps: The most steps for one question, after which the agent gives its best guess.
        concurrency: The most calls in flight at once.
        max_cost: A hard cap in US dollars on all that this agent does.
        max_calls: A hard cap on its calls.
        prompts: A folder of templates that replace the built-in ones of the same name.
        progress: Whether to show progress on standard error.
        trust_remote_code: Lets a sentence-transformers embedder run code from its repository.

    Attributes:
        memory: The whole memory, as a `Memory`.
        task: The task that holds the advice, as a `TaskMemory`.
    """

    def __init__(
        self,
        memory: _Path = DEFAULT_MEMORY,
        *,
        task: str = "advice",
        advisor: ModelSpec | None = None,
        judge: ModelSpec | None = None,
        docs: _Path | None = None,
        database: _Path | None = None,
        tools: Sequence[ToolFunction] = (),
        person: Person | None = None,
        published: bool = False,
        advice: bool = True,
        use_memory: bool = True,
        reflections: bool = True,
        use_corrections: bool = True,
        max_steps: int = 8,
        **options: Unpack[SessionOptions],
    ) -> None:
        behaviour = Behaviour(
            additions=not published,
            advice=advice,
            use_memory=use_memory,
            reflections=reflections,
            corrections=use_corrections and not published,
            max_steps=whole_number("max_steps", max_steps, 1, 100),
        )
        name, templates = tasks.checked_name(task), load_templates(options.get("prompts"))
        self._docs = None if docs is None else Path(docs).expanduser()
        self._session = session = BackgroundSession(memory, options)
        with ExitStack() as on_refusal:
            on_refusal.callback(session.close)
            self.memory, self.task = session.memory, session.memory.task(name)
            context = session.task(name, templates, advisor, judge)
            file = None if database is None else Path(database).expanduser()
            self._runner = AgentRunner(context, behaviour, self._docs, file, tools, person)
            on_refusal.pop_all()
        session.closing.callback(self._runner.close)

    @property
    def usage(self) -> Usage:
        """All that this agent has spent. Each episode has its own, role by role."""
        return self._session.usage

    def ask(self, question: str | Row, *, on_step: OnStep | None = None) -> Episode:
        """Answer one question in sentences, or end with `not_found`.

        Args:
            question: A text, or a HotpotQA record, which may bring its own paragraphs to search.
            on_step: A function that is called with each step as it happens.
        """
        return self._session.run(self._runner.ask(_question(question), on_step))

    async def aask(self, question: str | Row, *, on_step: OnStep | None = None) -> Episode:
        """The async form of `ask`, with the same arguments."""
        return await self._session.arun(self._runner.ask(_question(question), on_step))

    def run(self, questions: _Questions, *, on_step: OnStep | None = None) -> list[Episode]:
        """Answer many questions in a few words each. If it is stopped, calling it again resumes.

        Args:
            questions: A file of questions, or their records.
            on_step: A function that is called with each step as it happens.
        """
        return self._session.run(self._run([question_of(row) for row in self._rows(questions)], on_step))

    def learn(self, questions: _Questions, *, on_step: OnStep | None = None) -> AdviceReport:
        """Store the steps and the advice that work on these. If it is stopped, calling it again resumes.

        Args:
            questions: A file or records of questions with their true answers, or an earlier run's results.
                A column that is named after a tool holds the steps to take.
            on_step: A function that is called with each step as it happens.
        """
        return self._session.run(learn(self._runner, self._rows(questions), on_step))

    def correct(
        self,
        question: str | Row,
        answer: str | None = None,
        *,
        steps: Sequence[str] = (),
        note: str | None = None,
        author: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        mask: Sequence[str] = (),
    ) -> Lesson:
        """Give a question its right answer, or its steps. It is on disk when this returns, with no call.

        An answer holds for the documents that the question is asked of, and also for a question that asks
        the same in other words.

        Args:
            question: The question that was answered wrongly, or its record with its own paragraphs.
            answer: The right answer. It replaces any earlier correction of that question.
            steps: The way to the answer, such as `["sql: select ..."]`. They are run, and kept in place of
                the answer if they work.
            note: Why it is right. The agent reads this with an answer, but not with steps.
            author: Who says so. It is kept in the correction's history.
            metadata: Values to find or forget it by, such as `{"customer": 42}`.
            mask: Personal data to replace in all that the task stores from now on: `"email"`, `"phone"`,
                `"card"`, `"all"` or `"NAME=PATTERN"`.
        """
        asked, signed = _question(question), author and storable(author)
        return self._session.run(
            self._runner.memory.correct(asked, answer, steps, note, signed, metadata, mask)
        )

    def episodes(self) -> list[Lesson]:
        """Return the remembered episodes, whose labels are their steps, oldest first."""
        self._session.run(self._runner.memory.open(must_store=False))
        return episodes.among(self.task.lessons() if self.task.exists() else [])

    def corrections(self) -> list[Lesson]:
        """Return the corrections, oldest first. `agent.task.forget(id)` forgets one."""
        self._session.run(self._runner.memory.open(must_store=False))
        stored = self.task.lessons() if self.task.exists() else []
        return list(filter(advice.is_correction, stored))

    def import_sara(self, *paths: _Path) -> dict[str, int]:
        """Add advice from SARA's files, and return how many pieces were added or left out, by cause.

        Args:
            paths: SARA's `advisory_memory.json`, or its logs. Each piece of advice in a log costs one call.
        """
        return self._session.run(import_files(self._runner, read_sara_files(paths)))

    def advice(self) -> list[Advice]:
        """Return all that the advisor remembers. `agent.task.forget(id)` forgets a piece."""
        self._session.run(self._runner.memory.open())
        return advice.among(self.task.lessons())

    def edit_advice(self, id: str, text: str) -> Advice:
        """Reword a piece of advice. Its counts of helping and hurting start again from zero.

        Args:
            id: The advice's id.
            text: Its new wording.
        """
        self._session.run(self._runner.memory.open())
        with self._runner.context.store.database.write() as connection:
            return advice.edit(connection, tasks.require(connection, self.task.name), id, text)

    def close(self) -> None:
        """Stop the agent's models, and release its connections."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _rows(self, questions: _Questions) -> Sequence[Row]:
        refuse_among_documents(questions, self._docs)
        return read_rows(questions) if isinstance(questions, str | os.PathLike) else list(questions)

    async def _run(self, questions: Sequence[Question], on_step: OnStep | None) -> list[Episode]:
        async with self._runner.invocation(questions, is_journalled=True) as invocation:
            played = await self._runner.play_all(invocation.run, questions, on_step)
            invocation.is_finished = not any(episode.can_retry for episode in played)
        corrected = sum(episode.correction_id is not None for episode in played)
        if corrected:
            switch = Term("use_corrections=False", "--no-corrections")
            notify(
                f"The agent was shown a correction for {counted(corrected, 'question')}.",
                Fix("To measure it without them, run with {}.", switch, client=""),
            )
        return played


def _question(asked: str | Row) -> Question:
    return question_of(asked if isinstance(asked, Mapping) else {"question": asked})
