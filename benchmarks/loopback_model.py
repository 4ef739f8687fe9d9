"""An OpenAI-compatible server that does no work but wait. It prints its port; /log reports what it saw.

Its answer is a hash of the prompt, so two runs agree only if they sent the same prompts.
"""

import argparse
import asyncio
import hashlib
import json
import random
import time
import zlib

from aiohttp import web

LABELS = [f"topic_{number}" for number in range(10)]


class LoopbackModel:
    def __init__(self, latency: float, rate: float, faults: float) -> None:
        self.latency, self.rate, self.faults = latency, rate, faults
        self.chance = random.Random(0)
        self.allowance, self.refilled = rate / 10, time.monotonic()
        self.seen = {"requests": 0, "answered": 0, "throttled": 0, "first": 0.0, "last": 0.0}

    async def complete(self, request: web.Request) -> web.Response:
        body = await request.read()
        self.seen["requests"] += 1
        self.seen["first"] = self.seen["first"] or time.monotonic()
        if self.rate and not self.take_allowance():
            self.seen["throttled"] += 1
            return error(429)
        if self.chance.random() < self.faults:
            return self.fault(request)
        await asyncio.sleep(self.latency)
        text = reply_to(body)
        self.seen["answered"] += 1
        self.seen["last"] = time.monotonic()
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 8, "total_tokens": len(body) // 4 + 8}
        return web.json_response(
            {
                "id": "1",
                "object": "chat.completion",
                "created": 1,
                "model": "m",
                "choices": [choice],
                "usage": usage,
            }
        )

    def take_allowance(self) -> bool:
        """A token bucket that holds a tenth of a second."""
        now = time.monotonic()
        self.allowance = min(self.allowance + (now - self.refilled) * self.rate, self.rate / 10)
        self.refilled = now
        if self.allowance < 1:
            return False
        self.allowance -= 1
        return True

    def fault(self, request: web.Request) -> web.Response:
        kind = self.chance.choice([429, 500, "reset", "broken"])
        if kind == "reset":
            request.transport.abort()
        elif kind == "broken":
            request.transport.write(b'HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n{"choices": [')
            request.transport.close()
        return error(kind if isinstance(kind, int) else 500)

    async def embed(self, request: web.Request) -> web.Response:
        """At once, for measurements that leave embedding aside."""
        texts = (await request.json())["input"]
        vectors = ([byte - 127.5 for byte in hashlib.sha256(text.encode()).digest()] for text in texts)
        return web.json_response({"data": [{"index": at, "embedding": it} for at, it in enumerate(vectors)]})

    async def log(self, request: web.Request) -> web.Response:
        return web.json_response(self.seen)


def reply_to(body: bytes) -> str:
    number = zlib.crc32(body)
    if b"<label>" in body:  # DSPy asks a second time unless it is answered in its own format.
        return f"<label>\n{LABELS[number % len(LABELS)]}\n</label>"
    sentence = f"This is reason {number}, which is about as long as the sentences that a real model writes."
    reply = {}
    for name, field in json.loads(body)["response_format"]["json_schema"]["schema"]["properties"].items():
        choices = field.get("enum") or [[sentence] if field["type"] == "array" else sentence]
        reply[name] = choices[number % len(choices)]
    return json.dumps(reply)


def error(status: int) -> web.Response:
    return web.json_response({"error": {"message": "try again"}}, status=status)


async def serve(model: LoopbackModel) -> None:
    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", model.complete), web.get("/log", model.log)])
    app.add_routes([web.post("/v1/embeddings", model.embed)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("latency", "rate", "faults"):
        parser.add_argument(f"--{name}", type=float, default=0.0)
    asyncio.run(serve(LoopbackModel(**vars(parser.parse_args()))))
