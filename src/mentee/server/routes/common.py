"""What the routes share: the service, permissions, and the parts of requests."""

from typing import Annotated, Any, Literal

import pydantic
from fastapi import Depends, HTTPException, Query, Request, Security
from fastapi.security import HTTPBearer

from mentee.example import Example
from mentee.learning.report import LearningReport
from mentee.memory.history.changes import seen_revision
from mentee.memory.serving.jobs import Job
from mentee.messages import Message, rendered
from mentee.server.guard import Json
from mentee.server.service import Service
from mentee.server.settings import Scope

Tag = pydantic.StrictBool | pydantic.StrictInt | pydantic.StrictFloat | str
Label = Tag | list[Tag] | dict[str, Tag | list[Tag] | None]
Mask = Literal["email", "phone", "card", "all"]

_bearer = HTTPBearer(auto_error=False, description="Needed only if the server was started with tokens.")


def allow(request: Request, scope: Scope) -> None:
    if request.scope["access"] < scope:
        raise HTTPException(403, f"This token may not {scope.name.lower()}. Ask for one that may.")


def _service_for(scope: Scope) -> Any:
    async def service(request: Request, _: Annotated[object, Security(_bearer)]) -> Service:
        allow(request, scope)
        found: Service = request.app.state.service
        return found

    return Depends(service)


MayPredict = Annotated[Service, _service_for(Scope.PREDICT)]
MayRead = Annotated[Service, _service_for(Scope.READ)]


async def _writing(
    service: Annotated[Service, _service_for(Scope.WRITE)],
    revision: Annotated[
        int | None, Query(ge=0, lt=2**63, description="The task's, as you last saw it.")
    ] = None,
) -> Service:
    seen_revision.set(revision)
    return service


MayWrite = Annotated[Service, Depends(_writing)]


class Body(pydantic.BaseModel, extra="forbid"):
    pass


class Question(Body):
    input: str | dict[str, str] = pydantic.Field(description="A text, or named fields.")
    options: list[str] | None = pydantic.Field(default=None, max_length=1000)
    id: str | int | None = pydantic.Field(default=None, description="Your own.")
    metadata: dict[str, Any] = pydantic.Field(
        default={}, description="Never prompted. Forgetting can select by it."
    )

    def example(self, label: Any = None, note: str | None = None) -> Example:
        return Example(self.input, label, self.options, self.id, note, self.metadata)


def job_json(job: Job) -> dict[str, Any]:
    name = job.order.get("name")
    return {part: value for part, value in vars(job).items() if part != "order"} | {
        "notices": job.notices,
        "upload": name,
        "file": name if job.kind == "label" else None,
        "lessons": job.order.get("outcomes"),
        "change": job.order.get("change"),
        "has_result": job.has_result,
        "can_retry": job.can_retry,
    }


def with_notices(reply: dict[str, Any], notices: list[Message], status: int = 200) -> Json:
    return Json(reply | {"notices": rendered(notices, "client")}, status)


def learning_begun(report: LearningReport, job: Job, notices: list[Message]) -> Json:
    reply = {"lessons": report.to_dict()["lessons"], "change": report.change, "job": job_json(job)}
    return with_notices(reply, notices, 202)
