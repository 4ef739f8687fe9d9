"""The records of an export, one JSON object a line. They are also what an import is checked against."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

import pydantic

from mentee.example import LabelValue
from mentee.kinds import StoredKindName
from mentee.memory.agent.advice import AdviceDetails
from mentee.memory.guidance.rule_tree import CONTRAST
from mentee.memory.guidance.versions import MAX_RULE_LENGTH, MAX_RULES
from mentee.memory.migrations import current_format
from mentee.memory.records import Critique, Labelling, Source, Trial, now
from mentee.task import Label, TaskSettings

EXPORT_FORMAT = current_format()

_Number = Annotated[int, pydantic.Field(ge=0, lt=2**31)]


def _written(given: Labelling, write: pydantic.SerializerFunctionWrapHandler) -> Any:
    """`overrides` is written only where it is set, which is rare."""
    return {name: value for name, value in write(given).items() if value or name != "overrides"}


_Given = Annotated[Labelling, pydantic.WrapSerializer(_written)]


class _Record(pydantic.BaseModel, allow_inf_nan=False):
    task: str | None = None


class TaskRecord(_Record):
    kind: Literal["task"] = "task"
    format: int = EXPORT_FORMAT
    task_kind: StoredKindName = "labels"
    instruction: str | None = None
    labels: tuple[Label, ...] = ()
    settings: TaskSettings = TaskSettings()
    revision: _Number = 0
    has_end: bool = False
    """Whether an `end` record follows the task's last. Without that one, the export was cut short."""


class EndRecord(_Record):
    kind: Literal["end"] = "end"


class LessonRecord(_Record):
    kind: Literal["lesson"] = "lesson"
    id: str | None = None
    input: str | dict[str, str]
    options: tuple[str, ...] | None = None
    label: LabelValue
    first_answer: LabelValue | None = None
    critique: Critique | None = None
    critic: str | None = None
    source: Source = "file"
    note: str | None = None
    user_id: str | int | None = None
    metadata: dict[str, Any] = {}
    history: list[_Given] = []

    @property
    def given(self) -> list[Labelling]:
        """Its history. A hand-made record has none, and counts as given now."""
        return self.history or [
            Labelling(self.label, self.source, now(), None, self.note, self.user_id, self.metadata)
        ]


class AdviceRecord(_Record):
    kind: Literal["advice"] = "advice"
    id: str | None = None
    analysis: str
    advice: str
    details: AdviceDetails = AdviceDetails()
    source: Source = "file"
    user_id: str | int | None = None
    metadata: dict[str, Any] = {}
    history: list[_Given] = []


class CorrectionRecord(_Record):
    kind: Literal["correction"] = "correction"
    id: str | None = None
    question: str
    answer: str
    note: str | None = None
    metadata: dict[str, Any] = {}
    history: list[_Given] = []


class EpisodeRecord(_Record):
    kind: Literal["episode"] = "episode"
    lesson: LessonRecord


class WorkedExampleRecord(_Record):
    kind: Literal["worked_example"] = "worked_example"
    lesson: LessonRecord
    evidence: str = ""


class UnlabelledRecord(_Record):
    kind: Literal["unlabelled"] = "unlabelled"
    input: str | dict[str, str]
    metadata: dict[str, Any] = {}


class StudiedRecord(_Record):
    kind: Literal["studied"] = "studied"
    digest: str


class ChunkRecord(_Record):
    kind: Literal["chunk"] = "chunk"
    id: int
    level: Annotated[int, pydantic.Field(ge=CONTRAST, lt=2**31)]
    position: _Number
    is_current: bool
    fingerprint: str | None
    rules: tuple[str, ...] | None
    lessons: tuple[str, ...]
    parts: tuple[int, ...]


class RuleRecord(pydantic.BaseModel):
    text: str = pydantic.Field(min_length=1, max_length=2 * MAX_RULE_LENGTH)
    pinned: bool = False
    chunk: int | None = None


class GuidanceRecord(_Record):
    kind: Literal["guidance"] = "guidance"
    version: _Number = 1
    change: str = "imported"
    at: str = ""
    root: int | None = None
    rules: list[RuleRecord] = pydantic.Field(max_length=MAX_RULES)


class TrialRecord(_Record):
    kind: Literal["trial"] = "trial"
    lesson: str
    strategy: str
    model: str
    basis: str
    shares: list[tuple[LabelValue, Annotated[float, pydantic.Field(ge=0, le=1)]]]
    is_weighed: bool
    sources: list[str]
    among: _Number

    @classmethod
    def of(cls, trial: Trial, sources: Iterable[int], ids: Mapping[int, str]) -> Self:
        named = {"lesson": ids[trial.lesson], "sources": [ids[key] for key in sources]}
        return cls.model_validate(vars(trial) | named)

    def as_trial(self, lesson: int) -> Trial:
        return Trial(lesson, self.strategy, self.model, self.basis, self.shares, self.is_weighed, self.among)


class SnapshotRecord(_Record):
    kind: Literal["snapshot"] = "snapshot"
    name: str
    at: str
    rank: int
    revision: _Number


class InSnapshotRecord(_Record):
    """One of the records of a snapshot's frozen copy."""

    kind: Literal["in_snapshot"] = "in_snapshot"
    snapshot: str
    record: dict[str, Any]


class ForgottenRecord(_Record):
    kind: Literal["forgotten"] = "forgotten"
    salt: str
    digest: str


Record = (
    TaskRecord
    | LessonRecord
    | AdviceRecord
    | CorrectionRecord
    | EpisodeRecord
    | WorkedExampleRecord
    | UnlabelledRecord
    | StudiedRecord
    | ChunkRecord
    | GuidanceRecord
    | TrialRecord
    | ForgottenRecord
    | SnapshotRecord
    | InSnapshotRecord
    | EndRecord
)
RECORD: pydantic.TypeAdapter[Record] = pydantic.TypeAdapter(
    Annotated[Record, pydantic.Field(discriminator="kind")]
)
