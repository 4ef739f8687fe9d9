"""Routes that take a file as the request's body, and the jobs that follow."""

import asyncio
import json
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import PureWindowsPath
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, Query, Request, Response
from sqlalchemy import Connection

from mentee.errors import InputError, NotFound
from mentee.example import checked_tag
from mentee.kinds import KindName, kind_of
from mentee.learning.options import LearnConfig
from mentee.memory.history import changes
from mentee.memory.serving import jobs
from mentee.messages import collecting_notices
from mentee.prediction import predict
from mentee.prediction.options import PredictConfig
from mentee.prediction.strategies.classifying import AUTO
from mentee.prediction.student import check_can_have_student
from mentee.server.guard import Json, refusal
from mentee.server.jobs import start_task
from mentee.server.routes.common import Mask, MayRead, MayWrite, job_json, learning_begun, with_notices
from mentee.server.uploads import Upload, describe_file, preview_learning, sheets_of, suffix_of, uploaded
from mentee.student.teaching import Sample
from mentee.student.ways import ways_of_answering
from mentee.task import Task
from mentee.util.text import storable

router = APIRouter(tags=["files"])

_BODY = {
    "requestBody": {
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
    }
}


async def _laid_out(
    name: Annotated[
        str, Query(description="The file's name, for messages and for the result's format.", max_length=200)
    ] = "upload.csv",
    sheet: str | None = None,
    header_row: Annotated[int | None, Query(ge=1, lt=2**31, description="By default it is detected.")] = None,
    header: Annotated[bool, Query(description="False if no row names the columns.")] = True,
) -> Upload:
    return Upload(storable(name), sheet, header_row, header)


async def _with_inputs(
    upload: Annotated[Upload, Depends(_laid_out)],
    input: Annotated[list[str] | None, Query(description="Columns, by name or position.")] = None,
    field: Annotated[list[str] | None, Query(description="The task's field that each `input` fills.")] = None,
    options: Annotated[list[str] | None, Query(description="The columns of a question's options.")] = None,
    named_only: Annotated[bool, Query(description="Options and notes are not found by their names.")] = False,
) -> Upload:
    fields = list(map(storable, field or ()))
    return replace(upload, input=input or (), field=fields, options=options or (), named_only=named_only)


async def _with_labels(
    upload: Annotated[Upload, Depends(_with_inputs)],
    label: Annotated[list[str] | None, Query(description="Several: tags, fields or raters.")] = None,
    note: Annotated[str | None, Query(description="The column that says why each label is right.")] = None,
) -> Upload:
    return replace(upload, label=label or (), note=note)


async def _described(
    instruction: str | None = None,
    kind: KindName | None = None,
    mask: Annotated[list[Mask] | None, Query()] = None,
    schema: Annotated[str | None, Query(description="The JSON Schema of the task's records.")] = None,
    new_labels: Annotated[bool, Query(description="Labels that resemble others are not misspelt.")] = False,
) -> LearnConfig:
    return LearnConfig.of(
        instruction=instruction, kind=kind, mask=mask or (), schema=_parsed(schema), new_labels=new_labels
    )


def _parsed(schema: str | None) -> dict[str, Any] | None:
    """As a text it would be taken for a path, which no client may choose."""
    if schema is None:
        return None
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(schema), dict):
            return parsed
    raise InputError("The schema is not a JSON object.", "Correct it.")


@router.post("/files/inspect", openapi_extra=_BODY)
async def inspect(
    request: Request,
    service: MayWrite,
    upload: Annotated[Upload, Depends(_laid_out)],
    task: Annotated[str | None, Query(description="The task whose columns to look for.")] = None,
) -> Json:
    """A file's columns and first rows, and the columns that seem to hold input and label.

    A workbook's `sheets` are listed even if the reply is an error, so that another can be chosen.
    """
    content = await request.body()
    known = await service.engine(task).store.find() if task else None

    def look() -> Json:
        with uploaded(service.context, upload.name, content) as source:
            sheets = {"sheets": sheets_of(source)}
            try:
                return Json(describe_file(source, upload.layout, known) | sheets)
            except InputError as error:
                return refusal(400, error.render("client"), more=sheets)

    with collecting_notices(private=True):
        return await asyncio.to_thread(look)


@router.post("/tasks/{task}/files/learn", status_code=202, openapi_extra=_BODY)
async def learn_file(
    task: str,
    request: Request,
    service: MayWrite,
    upload: Annotated[Upload, Depends(_with_labels)],
    config: Annotated[LearnConfig, Depends(_described)],
    dry_run: Annotated[bool, Query(description="Only says what it would do, with the status 200.")] = False,
) -> Json:
    """As `learn`, from a file of any format that the command line reads."""
    context, content = service.engine(task).context, await request.body()
    known = await context.store.find()
    with collecting_notices(private=True) as notices:
        examples = await upload.read(context, content, known, needs_label=True, kind=config.guide.kind)
        if dry_run:
            return with_notices(await preview_learning(context, examples, config), notices)
        report, job = await service.learn(task, examples, config, upload.name)
    return learning_begun(report, job, notices)


@router.post("/tasks/{task}/files/label", status_code=202, openapi_extra=_BODY)
async def label_file(
    task: str,
    request: Request,
    service: MayWrite,
    upload: Annotated[Upload, Depends(_with_inputs)],
    strategy: str | None = None,
    dry_run: Annotated[
        bool, Query(description="Only lists the `ways` to do it, with the status 200.")
    ] = False,
) -> Json:
    """Checks the file whole, then labels it in a job. The result is at `/v1/jobs/{id}/file`."""
    engine, content = service.engine(task), await request.body()
    config = PredictConfig.of(strategy=strategy or service.settings.strategy)
    known = await predict.check(engine.answering, config)
    with collecting_notices(private=True) as notices:
        rows = await upload.read(engine.context, content, known, needs_label=False)
    is_default = not strategy and config.strategy is AUTO
    if dry_run:
        estimating, config = engine.answering.for_estimates(), replace(config, is_default=is_default)
        return Json(
            {"ways": [way.to_dict() for way in await ways_of_answering(estimating, config, Sample.of(rows))]}
        )
    order = asdict(upload) | {"strategy": None if is_default else config.strategy.name}
    job = await service.start(task, "label", order, content)
    return with_notices({"job": job_json(job)}, notices, 202)


@router.post("/tasks/{task}/files/student", status_code=202, openapi_extra=_BODY)
async def teach_student(
    task: str, request: Request, service: MayWrite, upload: Annotated[Upload, Depends(_with_inputs)]
) -> Json:
    """A job teaches the task a student on the file's rows. Its ONNX file is then at `/v1/jobs/{id}/file`."""
    engine, content = service.engine(task), await request.body()
    known = await predict.check(engine.answering, PredictConfig())
    check_can_have_student(known)
    with collecting_notices(private=True) as notices:
        await upload.read(engine.context, content, known, needs_label=None)
    job = await service.start(task, "student", asdict(upload), content)
    return with_notices({"job": job_json(job)}, notices, 202)


@router.post("/tasks/{task}/files/suggest", status_code=202, openapi_extra=_BODY)
async def suggest_from_file(
    task: str,
    request: Request,
    service: MayWrite,
    upload: Annotated[Upload, Depends(_with_inputs)],
    config: Annotated[LearnConfig, Depends(_described)],
    limit: Annotated[int, Query(ge=1, le=500)] = 20,
    labels: Annotated[list[str] | None, Query(description="Those of a new task, if they are known.")] = None,
) -> Json:
    """A job puts the rows that are most worth labelling up for review. Retrying it chooses the next ones.

    The task is made if it is new. Only then do `labels`, `instruction`, `kind`, `schema` and `mask` count.
    """
    if not (service.settings.keep and service.settings.keep_days):
        raise InputError("This server keeps nothing for review.", "Ask whoever runs it to change that.")
    engine, content = service.engine(task), await request.body()
    known = await engine.store.find()
    with collecting_notices(private=True) as notices:
        rows = await upload.read(engine.context, content, known, needs_label=False)
        if known:
            kind_of(known)
        else:
            await start_task(engine, rows, config, [str(checked_tag(label)) for label in labels or ()])
    job = await service.start(task, "suggest", asdict(upload) | {"limit": limit}, content)
    return with_notices({"job": job_json(job)}, notices, 202)


@router.get("/tasks/{task}/jobs")
async def list_jobs(task: str, service: MayRead) -> Json:
    """Newest first. `is_undone` says that the lessons which a job came with were taken back."""

    def read(connection: Connection, known: Task) -> list[dict[str, Any]]:
        listed = list(map(job_json, jobs.of_task(connection, known)))
        for job in listed:
            change = changes.find(connection, known, job["change"] or 0)
            job["is_undone"] = bool(change and change.undone_by)
        return listed

    return Json({"jobs": await service.read(task, read)})


@router.get("/jobs/{id}")
async def show_job(id: str, service: MayRead) -> Json:
    return Json(job_json(await service.job(id)))


@router.post("/jobs/{id}/stop")
async def stop_job(id: str, service: MayWrite) -> Json:
    """What it has stored stays. To take back the lessons of an upload, undo the job's `change`."""
    job = await service.job(id)
    return Json(job_json(await service.write(job.task, lambda connection, _: jobs.stop(connection, job.id))))


@router.post("/jobs/{id}/retry", status_code=202)
async def retry_job(id: str, service: MayWrite) -> Json:
    """Goes on with a job that was stopped, or that failed in whole or in part. Nothing is paid for twice."""
    return Json(job_json(await service.retry(id)), 202)


@router.delete("/jobs/{id}")
async def delete_job(id: str, service: MayWrite) -> Json:
    """Stops it if it is running, and deletes its file."""
    job = await service.job(id)
    await service.write(job.task, lambda connection, _: jobs.remove(connection, job.id))
    if job.has_file:
        await asyncio.to_thread(service.store.database.scrub)
    return Json({"deleted": job.id})


@router.get(
    "/jobs/{id}/file", response_class=Response, responses={200: {"content": {"application/octet-stream": {}}}}
)
async def download(id: str, service: MayRead) -> Response:
    def read(connection: Connection) -> tuple[jobs.Job, bytes]:
        job = jobs.require(connection, id)
        return job, jobs.result_of(connection, job)

    job, content = await service.store.read(read)
    if not content:
        raise NotFound(f"That job has no file: it is {job.state}.")
    ending = "-student.onnx" if job.kind == "student" else f"-labelled{suffix_of(job.order['name'])}"
    name = quote(PureWindowsPath(job.order["name"]).stem + ending, safe="")
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}
    return Response(content, 200, headers, "application/octet-stream")
