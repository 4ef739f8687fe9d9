"""The records of an export, one JSON object a line. They are also what an import is checked against."""

from typing import Annotated, Any, Literal

import pydantic

from mentee.example import LabelValue
from mentee.kinds import KindName
from mentee.memory.advice import AdviceDetails
from mentee.memory.records import Critique, Labelling, Source
from mentee.memory.versions import MAX_RULE_LENGTH, MAX_RULES
from mentee.task import Label, TaskSettings

EXPORT_FORMAT = 2

_Number = Annotated[int, pydantic.Field(ge=0, lt=2**31)]


class _Record(pydantic.BaseModel, allow_inf_nan=False):
    task: str | None = None


class TaskRecord(_Record):
    kind: Literal["task"] = "task"
    format: int = EXPORT_FORMAT
    task_kind: KindName = "labels"
    instruction: str | None = None
    labels: tuple[Label, ...] = ()
    settings: TaskSettings = TaskSettings()
    revision: _Number = 0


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
    history: list[Labelling] = []


class AdviceRecord(_Record):
    kind: Literal["advice"] = "advice"
    id: str | None = None
    analysis: str
    advice: str
    details: AdviceDetails = AdviceDetails()
    source: Source = "file"
    user_id: str | int | None = None
    metadata: dict[str, Any] = {}
    history: list[Labelling] = []


class CorrectionRecord(_Record):
    kind: Literal["correction"] = "correction"
    id: str | None = None
    question: str
    answer: str
    note: str | None = None
    metadata: dict[str, Any] = {}
    history: list[Labelling] = []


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
    level: _Number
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


class ForgottenRecord(_Record):
    kind: Literal["forgotten"] = "forgotten"
    salt: str
    digest: str


Record = (
    TaskRecord
    | LessonRecord
    | AdviceRecord
    | CorrectionRecord
    | UnlabelledRecord
    | StudiedRecord
    | ChunkRecord
    | GuidanceRecord
    | TrialRecord
    | ForgottenRecord
)
RECORD: pydantic.TypeAdapter[Record] = pydantic.TypeAdapter(
    Annotated[Record, pydantic.Field(discriminator="kind")]
)
