"""A real `mentee serve` on loopback, with the stand-in as its model."""

import json
import os
import re
import time
import urllib.error
import urllib.request
from pathlib import Path

from commands import start_forked
from helpers import TICKETS, wait_until


class Served:
    def __init__(self, *flags, env=None):
        self._log = Path(f"server-{time.monotonic_ns()}.log")
        arguments = ["serve", "--port", 0, "--model", "openai:m", *flags]
        self.process = start_forked(arguments, env or {}, [os.devnull, self._log])
        wait_until(lambda: "Serving at" in self.log or not self.process.is_alive())
        self.url = re.search(r"http://[\d.:]+", self.log)[0]

    @property
    def log(self):
        return self._log.read_text()

    def __call__(self, method, path, body=None, status=200, headers=None):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Content-Type": "application/json"} | (headers or {}), method=method
        )
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            content = response.read()
        assert status in (None, response.status), content
        return json.loads(content) if response.headers.get_content_type() == "application/json" else content

    def learn(self, task="tickets", headers=None):
        examples = [{"input": one.input, "label": one.label, "id": one.id} for one in TICKETS]
        return self.finished(
            self("POST", f"/v1/tasks/{task}/learn", {"examples": examples}, 202, headers), headers
        )

    def finished(self, started, headers=None):
        def job():
            return self("GET", f"/v1/jobs/{started['job']['id']}", headers=headers)

        wait_until(lambda: job()["state"] not in ("queued", "running"), pause=0.1)
        return job()

    def stop(self):
        self.process.terminate()
        self.process.join()
        assert "Traceback" not in self.log, self.log
