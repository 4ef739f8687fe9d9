"""Routes to look at, edit and forget what was learned."""

import asyncio
from dataclasses import asdict
from typing import Annotated, Any

import pydantic
from fastapi import APIRouter, Path, Query, Request
from sqlalchemy import Connection

from mentee.memory import lessons, tasks
from mentee.memory.records import Guidance, Lesson
from mentee.memory.renaming import rename_task
from mentee.memory.serving import served_answers
from mentee.messages import collecting_notices
from mentee.monitoring.live import DEFAULT_SINCE, live_report
from mentee.prediction.options import PredictConfig
from mentee.prediction.predict import check
from mentee.server.guard import Json
from mentee.server.jobs import check_can_test
from mentee.server.quality import quality_of
from mentee.server.routes.common import Body, MayRead, MayWrite, Tag, job_json, with_notices
from mentee.server.routes.teaching import Signed
from mentee.task import Task
from mentee.util.text import storable

router = APIRouter(tags=["memory"])

Number = Annotated[int, Path(ge=1, lt=2**31)]
Version = Annotated[
    int | None, Query(description="The one that you have seen. If it is old, the status is 409.")
]


class Forgetting(Body):
    ids: list[str] = pydantic.Field([], description="Of lessons, yours or ours, or of kept answers.")
    where: dict[str, str | int | float] = pydantic.Field({}, description="Metadata, all of which must match.")
    dry_run: bool = pydantic.Field(False, description="Only says what would go.")


class Renaming(Body):
    name: str


class Description(Body):
    label: Tag = pydantic.Field(description="One that is new is added.")
    description: str = pydantic.Field(description="What it means. An empty text removes the description.")


class Instruction(Signed):
    text: str = pydantic.Field(description="What the task is. An empty text removes the instruction.")


class NewRule(Body):
    text: str


class RuleChange(Body):
    text: str | None = None
    pinned: bool | None = None


@router.get("/tasks")
async def list_tasks(service: MayRead, request: Request) -> Json:
    names = await service.task_names()
    access = request.scope["access"].name.lower()
    about = {"has_documents": service.settings.docs is not None, "snapshot": service.snapshot}
    return Json({"tasks": names, "access": access} | about)


@router.get("/tasks/{task}")
async def overview(task: str, service: MayRead) -> Json:
    """The task, with the number of answers that await review."""
    await service.recorder.flush()
    summary = await asyncio.to_thread(service.engine(task).memory.summary)
    return Json(summary.to_dict() | {"to_review": await service.read(task, served_answers.count_waiting)})


@router.get("/tasks/{task}/report")
async def report(task: str, service: MayRead, since: str = DEFAULT_SINCE) -> Json:
    """How the task is doing on what it is served, with the keys of `mentee report --json`."""
    await service.recorder.flush()
    return Json((await live_report(service.engine(task), since)).to_dict())


@router.get("/tasks/{task}/quality")
async def quality(task: str, service: MayRead) -> Json:
    """The accuracy to expect, going by the lessons, each left out in turn. The weakest labels come first.

    For records and text it is that of the latest `test`.
    """
    return Json(await quality_of(service.engine(task)))


@router.post("/tasks/{task}/test", status_code=202)
async def start_test(task: str, service: MayWrite) -> Json:
    """For records and text: a job hides some lessons, and has the model answer them from the others."""
    await service.read(task, check_can_test)
    await check(service.engine(task), PredictConfig.of(strategy=service.settings.strategy))
    job = await service.start(task, "test", {"strategy": service.settings.strategy})
    return Json({"job": job_json(job)}, 202)


@router.get("/tasks/{task}/curve")
async def curve(task: str, service: MayRead) -> Json:
    """The classifier's accuracy with all of the lessons, a half, a quarter and so on, by cross-validation."""
    return Json({"points": list(map(asdict, await service.task_service(task).curve.points()))})


@router.patch("/tasks/{task}")
async def rename(task: str, body: Renaming, service: MayWrite) -> Json:
    """Gives the task another name. The old one stops working at once."""
    await service.recorder.flush()
    await asyncio.to_thread(rename_task, service.store.database, tasks.checked_name(task), body.name)
    return Json({"task": body.name})


@router.delete("/tasks/{task}")
async def forget_task(task: str, service: MayWrite) -> Json:
    await service.recorder.flush()
    return Json(asdict(await asyncio.to_thread(service.engine(task).memory.forget_all)))


@router.post("/tasks/{task}/forget")
async def forget(task: str, body: Forgetting, service: MayWrite) -> Json:
    """Removes lessons and kept answers, with all that was derived from them, down to the bytes."""
    await service.recorder.flush()
    memory = service.engine(task).memory
    forgotten = await asyncio.to_thread(memory.forget, *body.ids, where=body.where, dry_run=body.dry_run)
    return Json(asdict(forgotten))


@router.get("/tasks/{task}/lessons")
async def list_lessons(
    task: str,
    service: MayRead,
    query: Annotated[str, Query(description="By words, then by meaning.", max_length=10_000)] = "",
    label: str | None = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    by_meaning: Annotated[bool, Query(description="If false, a query matches by its words alone.")] = True,
) -> Json:
    """Newest first, or the matches for a query. A search by meaning has no `total` and no further pages."""
    query, label = storable(query).strip(), label and storable(label)

    def page(connection: Connection, known: Task) -> tuple[list[Lesson], int | None]:
        conditions = lessons.matching(connection, known, query, label)
        found = lessons.page(connection, known, conditions, limit, offset, newest_first=not query)
        return found, lessons.count(connection, known, *conditions)

    seen = await service.revision(task)
    if query and by_meaning:
        found, total = await service.engine(task).search(query, limit, label), None
    else:
        found, total = await service.read(task, page)
    return Json({"lessons": [lesson.to_dict() for lesson in found], "total": total} | seen)


@router.get("/tasks/{task}/lessons/{id}")
async def show_lesson(task: str, id: str, service: MayRead) -> Json:
    memory = service.engine(task).memory
    lesson, history = await asyncio.to_thread(lambda: (memory.lesson(id), memory.history(id)))
    return Json(lesson.to_dict() | {"history": list(map(asdict, history))})


@router.post("/tasks/{task}/labels")
async def describe_label(task: str, body: Description, service: MayWrite) -> Json:
    """Says what a label means. A new one can be predicted at once. Answers with all the task's labels."""
    memory = service.engine(task).memory
    await asyncio.to_thread(memory.labels.describe, body.label, body.description)
    summary = (await asyncio.to_thread(memory.summary)).to_dict()
    return Json({name: summary[name] for name in ("labels", "revision")})


@router.put("/tasks/{task}/instruction")
async def set_instruction(task: str, body: Instruction, service: MayWrite) -> Json:
    memory = service.engine(task).memory
    await asyncio.to_thread(memory.set_instruction, body.text, author=body.author)
    return Json(
        await service.read(
            task, lambda _, known: {"instruction": known.instruction, "revision": known.revision}
        )
    )


@router.get("/tasks/{task}/guidance")
async def guidance(task: str, service: MayRead) -> Json:
    """A tested rule's `evidence` has the ids of the lessons that it was `tested` on, `fixed` and `broke`."""
    return Json(_shown(await asyncio.to_thread(service.engine(task).memory.guidance.get)))


@router.get("/tasks/{task}/guidance/versions")
async def guidance_versions(task: str, service: MayRead) -> Json:
    history = await asyncio.to_thread(service.engine(task).memory.guidance.history)
    return Json({"versions": list(map(_shown, history[::-1][:100]))})


@router.post("/tasks/{task}/guidance/versions/{version}/roll-back")
async def roll_back_guidance(task: str, version: Number, service: MayWrite) -> Json:
    return Json(_shown(await asyncio.to_thread(service.engine(task).memory.guidance.roll_back, version)))


@router.post("/tasks/{task}/guidance/distil", status_code=202)
async def distil(task: str, service: MayWrite) -> Json:
    return Json({"job": job_json(await service.start(task, "distil", {}))}, 202)


@router.post("/tasks/{task}/guidance/rules")
async def add_rule(task: str, body: NewRule, service: MayWrite) -> Json:
    with collecting_notices(private=True) as notices:
        guidance = await service.add_rule(task, body.text)
    return with_notices(_shown(guidance), notices)


@router.patch("/tasks/{task}/guidance/rules/{number}")
async def change_rule(
    task: str, number: Number, body: RuleChange, service: MayWrite, version: Version = None
) -> Json:
    """An edited rule is pinned, unless `pinned` says otherwise."""
    editor = service.engine(task).memory.guidance
    with collecting_notices(private=True) as notices:
        if body.text is not None:
            version = (await asyncio.to_thread(editor.edit, number, body.text, version=version)).version
    if body.pinned is not None:
        await asyncio.to_thread(editor.pin, number, body.pinned, version=version)
    return with_notices(_shown(await asyncio.to_thread(editor.get)), notices)


@router.delete("/tasks/{task}/guidance/rules/{number}")
async def remove_rule(task: str, number: Number, service: MayWrite, version: Version = None) -> Json:
    editor = service.engine(task).memory.guidance
    return Json(_shown(await asyncio.to_thread(editor.remove, number, version=version)))


def _shown(guidance: Guidance) -> dict[str, Any]:
    rules = [
        {
            "text": rule.text,
            "pinned": rule.pinned,
            "in_use": rule.in_use,
            "lessons": len(rule.sources),
            "evidence": rule.evidence and asdict(rule.evidence),
        }
        for rule in guidance.rules
    ]
    return vars(guidance) | {"rules": rules}
