"""A provider on loopback. It speaks real HTTP, and sends whatever shapes and faults a test queues."""

import asyncio
import threading
from collections import deque
from dataclasses import dataclass

from aiohttp import web
from helpers import embed_words, obedient_reply


@dataclass
class Received:
    path: str
    headers: dict
    body: dict

    @property
    def messages(self):
        return [
            message | {"content": message["content"][0]["text"]}
            if isinstance(message["content"], list)
            else message
            for message in self.body["messages"]
        ]

    @property
    def question(self):
        return self.messages[-1]["content"].rpartition("Input: ")[2]


def completion(content, finish="stop", usage=None, **message):
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": content} | message,
        "finish_reason": finish,
    }
    return {
        "choices": [choice],
        "usage": usage or {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }


def error(status, message="", headers=None, **fields):
    return status, {"error": {"message": message} | fields}, headers or {}


class StandIn:
    """A reply is a body, a (status, body, headers) tuple, "reset", "broken" or "hang".

    `queued` replies go first. Then `decide`, given each request, may return one. Otherwise it answers well.
    """

    def __init__(self):
        self.received = []
        self.queued = deque()
        self.decide = lambda request: None
        self.delay = 0.0
        self.in_flight = self.most_in_flight = 0

    def will(self, *replies):
        self.queued.extend(replies)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *exception):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application(client_max_size=1 << 26)
        app.router.add_route("*", "/{path:.*}", self.handle)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.origin = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"{self.origin}/v1"

    async def handle(self, http):
        request = Received(http.path, dict(http.headers), await http.json())
        self.received.append(request)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            reply = self.queued.popleft() if self.queued else self.decide(request)
            if reply is None:
                await asyncio.sleep(self.delay)
                reply = _good_reply(request)
            return await _send(http, reply)
        finally:
            self.in_flight -= 1


def _good_reply(request):
    if request.path.endswith("/embeddings"):
        rows = [
            {"index": at, "embedding": row.tolist()}
            for at, row in enumerate(embed_words(request.body["input"]))
        ]
        return {"data": rows[::-1], "usage": {"prompt_tokens": 10, "total_tokens": 10}}
    return completion(obedient_reply(request.messages))


async def _send(http, reply):
    if reply == "hang":
        await asyncio.sleep(3600)
    if reply == "broken":
        http.transport.write(b'HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n{"choices": [')
        http.transport.close()
        return web.Response()
    if reply == "reset":
        http.transport.abort()
        return web.Response()
    status, body, headers = reply if isinstance(reply, tuple) else (200, reply, {})
    if isinstance(body, str):
        return web.Response(status=status, text=body, headers=headers)
    return web.json_response(body, status=status, headers=headers)
