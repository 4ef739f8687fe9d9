"""Routes for the log of changes, undoing, and snapshots."""

import asyncio
from dataclasses import asdict
from typing import Annotated

import pydantic
from fastapi import APIRouter, Query

from mentee.evaluation import snapshot_check
from mentee.messages import collecting_notices, rendered
from mentee.prediction.options import PredictConfig
from mentee.server.guard import Json, refusal
from mentee.server.routes.common import Body, MayRead, MayWrite
from mentee.server.routes.teaching import Labelled, Signed

router = APIRouter(tags=["changes"])


class Undoing(Signed):
    change: int | None = pydantic.Field(default=None, ge=1, lt=2**31, description="By default, the last.")


class NewSnapshot(Body):
    name: str
    check: list[Labelled] | None = pydantic.Field(None, description="Test rows that it must not do worse on.")
    strategy: str | None = pydantic.Field(None, description="For the check. By default, the server's.")


@router.get("/tasks/{task}/changes")
async def list_changes(
    task: str, service: MayRead, limit: Annotated[int, Query(ge=1, le=10_000)] = 100
) -> Json:
    """Newest first. A correction comes with the `input` of its lesson."""
    seen = await service.revision(task)
    found = await asyncio.to_thread(service.engine(task).memory.log, limit=limit)
    return Json({"changes": list(map(asdict, found))} | seen)


@router.post("/tasks/{task}/undo")
async def undo_change(task: str, service: MayWrite, body: Undoing | None = None) -> Json:
    """Takes back a change, or an undo. What stays because of a later change is named under `conflicts`."""
    await service.recorder.flush()
    memory, body = service.engine(task).memory, body or Undoing()
    undone = await service.store.writer.alone(lambda: memory.undo(body.change, author=body.author))
    return Json(asdict(undone))


@router.get("/tasks/{task}/snapshots")
async def list_snapshots(task: str, service: MayRead) -> Json:
    found = await asyncio.to_thread(service.engine(task).memory.snapshots.list)
    return Json({"snapshots": list(map(asdict, found))})


@router.post("/tasks/{task}/snapshots", status_code=201)
async def make_snapshot(task: str, body: NewSnapshot, service: MayWrite) -> Json:
    """Freezes the task, and makes that the latest snapshot. If it fails its check, the status is 409."""
    check = None if body.check is None else [row.example(row.label) for row in body.check]
    config = PredictConfig.of(strategy=body.strategy or service.settings.strategy)
    with collecting_notices(private=True) as notices:
        report = await snapshot_check.make_snapshot(service.engine(task), body.name, check, config)
    reply = report.to_dict() | {"notices": rendered(notices, "client")}
    if report.snapshot:
        return Json(reply, 201)
    return refusal(409, f"The snapshot was not made. {report.check}", more=reply)


@router.get("/tasks/{task}/snapshots/{name}/difference")
async def compare_snapshots(
    task: str,
    name: str,
    service: MayRead,
    to: Annotated[str | None, Query(description="A later snapshot. By default, the task as it is.")] = None,
) -> Json:
    return Json((await asyncio.to_thread(service.engine(task).memory.snapshots.compare, name, to)).to_dict())


@router.post("/tasks/{task}/snapshots/{name}/make-latest")
async def make_latest(task: str, name: str, service: MayWrite) -> Json:
    return Json(asdict(await asyncio.to_thread(service.engine(task).memory.snapshots.make_latest, name)))


@router.post("/tasks/{task}/snapshots/{name}/revert")
async def revert(task: str, name: str, service: MayWrite, body: Signed | None = None) -> Json:
    """Puts the task back as the snapshot has it. `change` can be undone, and is null if nothing differed."""
    await service.recorder.flush()
    snapshots, author = service.engine(task).memory.snapshots, (body or Signed()).author
    change = await service.store.writer.alone(lambda: snapshots.revert(name, author=author))
    return Json({"change": change and asdict(change)})


@router.delete("/tasks/{task}/snapshots/{name}")
async def delete_snapshot(task: str, name: str, service: MayWrite) -> Json:
    """Answers with the snapshots that remain."""
    await asyncio.to_thread(service.engine(task).memory.snapshots.delete, name)
    return await list_snapshots(task, service)
