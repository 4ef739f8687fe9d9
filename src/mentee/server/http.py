"""Listens for HTTP until it is told to stop, and then lets requests under way finish."""

import gc
import logging
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from mentee.errors import InputError
from mentee.server.app import build
from mentee.server.service import Service

log = logging.getLogger(__name__)

_SECONDS_TO_FINISH = 30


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
