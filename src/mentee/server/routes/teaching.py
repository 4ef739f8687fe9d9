"""Routes that teach: examples, corrections, feedback and the review queues."""

from dataclasses import asdict
from functools import partial
from typing import Annotated, Any

import pydantic
from fastapi import APIRouter, Query

from mentee.example import checked_label
from mentee.kinds import KindName
from mentee.labelling.suspects import find_suspects
from mentee.learning.options import LearnConfig
from mentee.memory import disputes
from mentee.memory.agent.questions import question_of
from mentee.memory.history import undo
from mentee.memory.teaching import LabelSource
from mentee.messages import collecting_notices
from mentee.server.guard import Json
from mentee.server.quality import unchecked_conflicts
from mentee.server.routes.common import (
    Body,
    Label,
    Mask,
    MayRead,
    MayWrite,
    Question,
    learning_begun,
    with_notices,
)
from mentee.server.routes.predicting import AskRequest
from mentee.util.text import storable

router = APIRouter(tags=["teach"])

Limit = Annotated[int, Query(ge=1, le=500)]
Author = Annotated[
    str | None, pydantic.Field(max_length=200), pydantic.AfterValidator(lambda name: name and storable(name))
]


class Labelled(Question):
    label: Label
    note: str | None = pydantic.Field(None, description="Why it is right. It goes into the critique.")


class Signed(Body):
    author: Author = None


class Vote(Signed):
    settle: bool = pydantic.Field(
        False, description="Ends a dispute, in which otherwise the majority stands."
    )
    new_label: bool = pydantic.Field(False, description="The label is new, not a misspelling of another.")

    def label_source(self) -> LabelSource:
        return LabelSource.correcting(self.author, self.settle, self.new_label)


class Correction(Labelled, Vote):
    pass


class AnswerCorrection(AskRequest):
    answer: str = pydantic.Field(description="The right answer.")
    note: str | None = pydantic.Field(None, description="Why it is right. The agent reads it too.")
    author: Author = None
    metadata: dict[str, Any] = pydantic.Field({}, description="Never prompted. Forgetting can select by it.")
    mask: tuple[Mask, ...] = ()


class Feedback(Vote):
    answer_id: str = pydantic.Field(description="A prediction's, or a chat reply's `id`.")
    label: Label | None = pydantic.Field(None, description="Leave it out to accept the answer.")
    note: str | None = None


class Note(Body):
    note: str | None = pydantic.Field(description="Null or an empty text takes it off.")


class Learning(Body):
    examples: list[Labelled]
    instruction: str | None = None
    kind: KindName | None = None
    record_schema: dict[str, Any] | None = pydantic.Field(
        None, alias="schema", description="The JSON Schema of the task's records."
    )
    mask: tuple[Mask, ...] = ()
    max_critiques: int | None = pydantic.Field(None, ge=0, le=100_000)
    new_labels: bool = pydantic.Field(False, description="Labels that resemble others are not misspelt.")
    author: Author = None


@router.post("/tasks/{task}/learn", status_code=202)
async def learn(task: str, body: Learning, service: MayWrite) -> Json:
    """Stores the labels, making the task if it is new. Critiques and guidance follow in a job."""
    examples = [row.example(row.label, row.note) for row in body.examples]
    config = LearnConfig.of(**body.model_dump(exclude={"examples"}, by_alias=True))
    with collecting_notices(private=True) as notices:
        report, job = await service.learn(task, examples, config)
    return learning_begun(report, job, notices)


@router.post("/tasks/{task}/correct")
async def correct(task: str, body: Correction, service: MayWrite) -> Json:
    """The correction is on disk, and in use, before this answers. A record changes only the named fields."""
    with collecting_notices(private=True) as notices:
        lesson = await service.correct(task, body.example(body.label, body.note), body.label_source())
    return with_notices(lesson.to_dict() | await service.revision(task), notices)


@router.post("/agent/correct")
async def correct_answer(body: AnswerCorrection, service: MayWrite) -> Json:
    """Gives a question its right answer. It is a lesson of the task `advice`, on disk before this answers."""
    more = body.model_dump(include={"note", "author", "metadata"})
    with collecting_notices(private=True) as notices:
        lesson = await service.correct_answer(
            body.question, body.context, body.answer, masks=body.mask, **more
        )
    return with_notices(lesson.to_dict(), notices)


@router.get("/agent/corrections")
async def list_corrections(service: MayRead) -> Json:
    """Newest first. Each is a lesson, with its `question`."""
    found = reversed(await service.agent_corrections())
    return Json({"corrections": [lesson.to_dict() | {"question": question_of(lesson)} for lesson in found]})


@router.post("/feedback")
async def feedback(body: Feedback, service: MayWrite) -> Json:
    """Accepts or corrects an answer that the server gave."""
    label = None if body.label is None else checked_label(body.label)
    with collecting_notices(private=True) as notices:
        lesson = await service.feedback(body.answer_id, label, body.note, body.label_source())
    return with_notices(lesson.to_dict(), notices)


@router.post("/tasks/{task}/lessons/{id}/undo", name="undo")
async def undo_label(task: str, id: str, service: MayWrite, body: Signed | None = None) -> Json:
    """Undoes the `author`'s last correction of this lesson, and nobody else's."""
    author = body.author if body else None
    lesson = await service.write(task, partial(undo.undo_last_label, wanted=id, author=author))
    return Json({"lesson": lesson and lesson.to_dict()})


@router.put("/tasks/{task}/lessons/{id}/note")
async def set_note(task: str, id: str, body: Note, service: MayWrite) -> Json:
    """Changes a lesson's note, which is no vote for its label. Its critique is written again."""
    return Json((await service.set_note(task, id, body.note)).to_dict() | await service.revision(task))


@router.get("/tasks/{task}/review")
async def review_queue(
    task: str,
    service: MayRead,
    limit: Limit = 20,
    reviewer: Annotated[
        str | None, Query(max_length=200, description="Each name gets other answers.")
    ] = None,
    keeping: Annotated[
        list[str] | None, Query(max_length=100, description="The `question`s that they still have open.")
    ] = None,
) -> Json:
    """Answers that nobody has checked, least sure first. Every third is an audit, while there are any."""
    seen = await service.revision(task)
    answers, total = await service.review(task, limit, reviewer, keeping or ())
    return Json({"answers": list(map(asdict, answers)), "total": total} | seen)


@router.get("/tasks/{task}/disputes")
async def list_disputes(task: str, service: MayRead, limit: Limit = 20) -> Json:
    """Lessons that people have given different labels. A correction with `settle` ends one."""
    seen = await service.revision(task)
    found = await service.read(task, lambda connection, known: list(disputes.each(connection, known)))
    return Json({"disputes": [dispute.to_dict() for dispute in found[:limit]], "total": len(found)} | seen)


@router.get("/tasks/{task}/suspects")
async def suspects(task: str, service: MayRead, limit: Limit = 20) -> Json:
    seen, found = await service.revision(task), await find_suspects(service.engine(task), limit)
    return Json({"suspects": [suspect.to_dict() for suspect in found]} | seen)


@router.get("/tasks/{task}/conflicts")
async def conflicts(task: str, service: MayRead, limit: Annotated[int | None, Query(ge=1)] = None) -> Json:
    """Lessons that a written rule or a new label may contradict, unless a person has checked them since.

    Any `limit` is for each rule.
    """
    seen, found = await service.revision(task), await unchecked_conflicts(service.engine(task), limit)
    return Json({"conflicts": [conflict.to_dict() for conflict in found]} | seen)
