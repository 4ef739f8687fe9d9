"""Routes that take a file as the request's body, and the jobs that follow."""

import asyncio
from contextlib import suppress
from itertools import islice
from pathlib import PureWindowsPath
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from sqlalchemy import Connection

from mentee.errors import InputError, NotFound
from mentee.example import field_text
from mentee.files.columns import LIKELY_NAMES, Columns, choose_columns
from mentee.files.examples import ExampleFile, Examples
from mentee.files.exports import ConvertedTable, conversion_of
from mentee.files.opening import Layout, open_table
from mentee.kinds import UserKindName
from mentee.learner.options import LearnConfig, PredictConfig, columns_of
from mentee.memory import jobs
from mentee.server import notices
from mentee.server.guard import Json
from mentee.server.routes.common import Mask, MayRead, MayWrite, job_json
from mentee.server.uploads import suffix_of, to_label, uploaded
from mentee.util.text import excerpt, storable

router = APIRouter(tags=["files"])

Name = Annotated[
    str, Query(description="The file's name, for messages and for the result's format.", max_length=200)
]
Inputs = Annotated[list[str] | None, Query(alias="input", description="Columns, by name or position.")]
_BODY = {
    "requestBody": {
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
    }
}


@router.post("/files/inspect", openapi_extra=_BODY)
async def inspect(
    request: Request, service: MayWrite, name: Name = "upload.csv", sheet: str | None = None
) -> Json:
    """A file's columns and first rows, and the columns that seem to hold input and label."""
    content = await request.body()

    def look() -> dict[str, Any]:
        with uploaded(service.context, name, content) as source:
            table, guess = open_table(source, LIKELY_NAMES, Layout(sheet=sheet)), Columns()
            if conversion := conversion_of(table):
                table = ConvertedTable(table, conversion)
            for needs_label in (False, True):
                with suppress(InputError):
                    guess = choose_columns(table, Columns(), Columns(), needs_label)
            rows = [
                [excerpt(field_text(row.cells.get(column)), 120) for column in table.columns]
                for row in islice(table.rows(), 4)
            ]
            return {"columns": table.columns, "rows": rows, "input": guess.inputs, "label": guess.label}

    with notices.gathering():
        return Json(await asyncio.to_thread(look))


@router.post("/tasks/{task}/files/learn", status_code=202, openapi_extra=_BODY)
async def learn_file(
    task: str,
    request: Request,
    service: MayWrite,
    name: Name = "upload.csv",
    inputs: Inputs = None,
    label: str | None = None,
    sheet: str | None = None,
    instruction: str | None = None,
    kind: UserKindName | None = None,
    mask: Annotated[list[Mask] | None, Query()] = None,
) -> Json:
    """As `learn`, from a file of any format that the command line reads."""
    context, content = service.engine(task).context, await request.body()
    known = await context.find_task()

    def read() -> Examples:
        with uploaded(context, name, content) as source:
            return ExampleFile(
                source,
                Columns(inputs or (), label).for_kind(kind),
                columns_of(known),
                needs_label=True,
                layout=Layout(sheet=sheet),
            ).read()

    config = LearnConfig.of(instruction=instruction, kind=kind, mask=mask or ())
    with notices.gathering() as gathered:
        examples = await asyncio.to_thread(read)
        report, job = await service.learn(task, examples, config)
    return Json({"lessons": report.to_dict()["lessons"], "notices": gathered, "job": job_json(job)}, 202)


@router.post("/tasks/{task}/files/label", status_code=202, openapi_extra=_BODY)
async def label_file(
    task: str,
    request: Request,
    service: MayWrite,
    name: Name = "upload.csv",
    inputs: Inputs = None,
    sheet: str | None = None,
    strategy: str | None = None,
) -> Json:
    """Checks the file whole, then labels it in a job. The result is at `/v1/jobs/{id}/file`."""
    engine, content = service.engine(task), await request.body()
    config = PredictConfig.of(strategy or service.settings.strategy)
    known = await engine.predictor.check(config)
    order = {"name": storable(name), "input": inputs or [], "sheet": sheet, "strategy": config.strategy.name}

    def check() -> None:
        with uploaded(engine.context, name, content) as source:
            to_label(source, known, order).read()

    with notices.gathering() as gathered:
        await asyncio.to_thread(check)
    return Json(
        {"notices": gathered, "job": job_json(await service.start(task, "label", order, content))}, 202
    )


@router.get("/tasks/{task}/jobs")
async def list_jobs(task: str, service: MayRead) -> Json:
    return Json({"jobs": list(map(job_json, await service.read(task, jobs.of_task)))})


@router.get("/jobs/{id}")
async def show_job(id: str, service: MayRead) -> Json:
    return Json(job_json(await service.session.read(lambda connection: jobs.require(connection, id))))


@router.delete("/jobs/{id}")
async def delete_job(id: str, service: MayWrite) -> Json:
    """Stops it if it is running, and deletes its file."""
    job = await service.session.read(lambda connection: jobs.require(connection, id))
    await service.write(job.task, lambda connection, _: jobs.remove(connection, job.id))
    if job.kind == "label":
        await asyncio.to_thread(service.session.database.scrub)
    return Json({"deleted": job.id})


@router.get(
    "/jobs/{id}/file", response_class=Response, responses={200: {"content": {"application/octet-stream": {}}}}
)
async def download(id: str, service: MayRead) -> Response:
    def read(connection: Connection) -> tuple[jobs.Job, bytes | None]:
        job = jobs.require(connection, id)
        return job, jobs.file_of(connection, job.id)

    job, content = await service.session.read(read)
    if content is None or job.state not in ("done", "partial"):
        raise NotFound(f"That job has no labelled file: it is {job.state}.")
    name = quote(f"{PureWindowsPath(job.order['name']).stem}-labelled{suffix_of(job.order['name'])}", safe="")
    return Response(
        content,
        200,
        {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"},
        "application/octet-stream",
    )
