"""The user's own functions as a model or an embedder. Either may be plain or async."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from mentee.errors import MenteeError, ModelError
from mentee.models.base import Embedder, Model, Vectors
from mentee.models.errors import Rejected, Unavailable
from mentee.models.replies import split_thinking
from mentee.models.request import Message, Reply, Request, estimate_tokens
from mentee.usage import Usage
from mentee.util.text import storable

ModelFunction = Callable[[list[Message]], str | Awaitable[str]]
EmbedderFunction = Callable[[list[str]], Any]

PREFIX = "function:"


class FunctionModel(Model):
    identity = None  # Nothing shows that a function still behaves as it did.
    price = None
    window = 32_768

    def __init__(self, function: ModelFunction) -> None:
        self.spec = _spec_of(function)
        self._function = function
        self._threads = ThreadPoolExecutor(1024)  # Threads start only as concurrency asks for them.

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def complete(self, request: Request, output_limit: int) -> Reply:
        messages = [message.copy() for message in request.messages]
        try:
            text = await call_function(self._function, messages, self._threads)
        except MenteeError:
            raise
        except OSError as error:  # Such as a lost connection or a timeout, which the input did not cause.
            raise Unavailable(f"{self.spec} raised {type(error).__name__}: {error}") from error
        except Exception as error:
            raise Rejected(f"{self.spec} raised {type(error).__name__}: {error}") from error
        if not isinstance(text, str):
            raise ModelError(
                f"{self.spec} returned {type(text).__name__}.", "It must return the reply's text."
            )
        usage = Usage(input_tokens=request.prompt_tokens, output_tokens=estimate_tokens(text), cost=None)
        _, answer, is_unfinished = split_thinking(storable(text), request)
        return Reply(answer, usage, cut_off=is_unfinished)


class FunctionEmbedder(Embedder):
    def __init__(self, function: EmbedderFunction) -> None:
        self.spec = _spec_of(function)
        self._function = function

    async def embed(self, texts: Sequence[str]) -> tuple[Vectors, Usage]:
        try:
            return np.asarray(await call_function(self._function, list(texts), None), np.float32), Usage()
        except Exception as error:
            raise ModelError(
                f"The embedder {self.spec} failed with {type(error).__name__}: {error}"
            ) from error


def _spec_of(function: Callable[..., Any]) -> str:
    return PREFIX + getattr(function, "__name__", type(function).__name__)


async def call_function(
    function: Callable[[Any], Any], argument: Any, threads: ThreadPoolExecutor | None
) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(argument)

    def call() -> Any:
        try:
            return function(argument)
        except StopIteration as error:  # A future cannot hold it, so its caller would wait for ever.
            raise RuntimeError("StopIteration") from error

    result = await asyncio.get_running_loop().run_in_executor(threads, call)
    return await result if inspect.isawaitable(result) else result
