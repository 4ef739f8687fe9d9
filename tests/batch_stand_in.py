"""The stand-in provider with OpenAI's Files and Batch routes, as its documentation describes them."""

import json
import time

from aiohttp import web
from helpers import obedient_reply
from stand_in import Received, StandIn, completion


class BatchStandIn(StandIn):
    def __init__(self):
        super().__init__()
        self.files, self.batches, self.lines, self.answered = {}, {}, {}, []
        self.loses_next_receipt = False

    @property
    def sizes(self):
        return [len(lines) for lines in self.lines.values()]

    def finish(self, status="completed", fate=lambda request: None, errors=()):
        """Ends every open batch. `fate` may give a line's reply, or "expired" or "missing"."""
        for batch in (one for one in self.batches.values() if one["status"] == "in_progress"):
            outputs, failures = [], []
            for line in reversed(self.lines[batch["id"]]) if status != "failed" else ():
                request = Received(line["url"], {}, line["body"])
                reply = fate(request) or (200, completion(obedient_reply(request.messages)))
                result = {"custom_id": line["custom_id"], "response": None, "error": None}
                if reply == "expired":
                    failures.append(result | {"error": {"code": "batch_expired"}})
                elif reply != "missing":
                    result["response"] = {"status_code": reply[0], "body": reply[1]}
                    (outputs if reply[0] == 200 else failures).append(result)
                    self.answered += [json.dumps(line["body"])] * (reply[0] == 200)
            for name, results in (("output_file_id", outputs), ("error_file_id", failures)):
                batch[name] = self._keep("\n".join(map(json.dumps, results))) if results else None
            batch |= {"status": status, "errors": {"data": list(errors)}}

    def _keep(self, text):
        self.files[id := f"file-{time.monotonic_ns()}"] = text
        return id

    async def handle(self, http):
        match http.method, http.path.split("/")[2:]:
            case "POST", ["files"]:
                form = await http.post()
                with form["file"].file as file:
                    assert form["purpose"] == "batch"
                    return web.json_response({"id": self._keep(file.read().decode())})
            case "GET", ["files", id, "content"] if id in self.files:
                return web.Response(text=self.files[id])
            case "DELETE", ["files", id] if id in self.files:
                return web.json_response({"id": id, "deleted": bool(self.files.pop(id))})
            case "POST", ["batches"]:
                return self._create(http, await http.json())
            case "GET", ["batches"]:
                return web.json_response({"data": list(self.batches.values())[::-1], "has_more": False})
            case "GET", ["batches", id] if id in self.batches:
                return web.json_response(self.batches[id])
            case _, ["files" | "batches", *_]:
                return web.json_response({"error": {"message": "No such object"}}, status=404)
        return await super().handle(http)

    def _create(self, http, order):
        lines = [json.loads(line) for line in self.files[order["input_file_id"]].splitlines()]
        assert order["completion_window"] == "24h"
        assert len({line["custom_id"] for line in lines}) == len(lines)
        assert len({(line["url"], line["body"]["model"]) for line in lines}) == 1
        self.lines[id := f"batch_{len(self.batches)}"] = lines
        self.batches[id] = order | {"id": id, "status": "in_progress", "created_at": int(time.time())}
        if self.loses_next_receipt:
            self.loses_next_receipt = False
            http.transport.abort()
        return web.json_response(self.batches[id])
