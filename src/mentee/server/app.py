"""The HTTP server: its routes, page and statuses, and listening until it is told to stop."""

import asyncio
import gc
import logging
import mimetypes
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException

from mentee.errors import InputError, MenteeError, NotFound, Stale
from mentee.learning.ingest import NearMiss, SeemsFreeText
from mentee.models.errors import CallError
from mentee.server.guard import Guard, Json, refusal
from mentee.server.metrics import Metrics
from mentee.server.routes import changes, files, memory, openai, predicting, teaching
from mentee.server.routes.common import MayRead
from mentee.server.service import Busy, Service

log = logging.getLogger(__name__)

_PAGE = Path(__file__).with_name("page")

_SECONDS_TO_FINISH = 30


def build(service: Service) -> FastAPI:
    app = FastAPIOffline(
        title="mentee",
        version=version("mentee"),
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        telemetry=dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False),
        lifespan=lambda app: service.running(),
    )
    app.state.service, metrics = service, Metrics(service)
    app.add_middleware(Guard, settings=service.settings, observe=metrics.observe)
    for kind in (MenteeError, CallError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    for routes in (predicting, teaching, memory, changes, files, openai):
        app.include_router(routes.router, prefix="/v1")
    mimetypes.add_type("text/javascript", ".js")  # Some Windows machines say otherwise.
    app.mount("/page", StaticFiles(directory=_PAGE), name="page")

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_PAGE / "index.html")

    @app.get("/healthz", tags=["operate"])
    async def health() -> Json:
        await asyncio.to_thread(service.store.database.ping)
        if not service.session.models.is_healthy:
            return refusal(
                503, "The embedded model has stopped, and could not be started again. See the log."
            )
        return Json({"status": "ok"})

    @app.get("/metrics", tags=["operate"], response_class=Response)
    async def prometheus(_: MayRead) -> Response:
        return Response(await metrics.render(), media_type=CONTENT_TYPE_LATEST)

    return app


async def _refuse(request: Request, error: Exception) -> Json:
    match error:
        case HTTPException():
            return refusal(error.status_code, error.detail, dict(error.headers or {}))
        case RequestValidationError() if isinstance(error.body, bytes):
            return refusal(422, "Send JSON, with the header Content-Type: application/json.")
        case RequestValidationError():
            problem = error.errors()[0]
            return refusal(422, f"{'.'.join(map(str, problem['loc'][:4]))}: {problem['msg']}. See /docs.")
    assert isinstance(error, MenteeError | CallError)
    message, for_the_log = error.message.render("client"), error.message.render("shell")
    match error:
        case Busy():
            return refusal(429, message, {"Retry-After": "1"})
        case Stale():
            return refusal(409, message)
        case NotFound():
            return refusal(404, message)
        case SeemsFreeText():
            return refusal(400, message, more={"suggested_kind": "text"})
        case InputError():
            return refusal(
                400, message, more={"near_miss": error.cause} if isinstance(error, NearMiss) else {}
            )
    if message != for_the_log:  # The remedy is for whoever runs the server.
        log.warning("%s", for_the_log)
    return refusal(503, message)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        with super().capture_signals():
            yield
            self._captured_signals.clear()  # Being told to stop is how a server ends well.


def listen(service: Service, host: str, port: int) -> None:
    try:
        listening = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}.", "Choose another --port or --host."
        ) from None
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    log.info(
        "Serving at http://%s:%d/ (the API is described at /docs).",
        f"[{host}]" if ":" in host else host,
        listening.getsockname()[1],
    )
    config = uvicorn.Config(
        build(service),
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    sys.setswitchinterval(0.001)  # A request changes threads often, by default waiting 5 ms each time.
    gc.freeze()  # Or every full collection would go through all the loaded libraries, with requests waiting.
    with listening:
        _Server(config).run([listening])
