"""The backend that runs a model as it is published, on Transformers."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec

from mentee.errors import missing_extra
from mentee.messages import notify
from mentee.models.cores import threads
from mentee.models.hub import Repository, locked
from mentee.models.local.engine import machine, published
from mentee.models.local.engine.backend import EngineBackend
from mentee.models.local.engine.client import EngineClient
from mentee.models.local.engine.tokenizer import ChatTokenizer
from mentee.models.local.hf.setup import BANDS, AskPlan, Setup
from mentee.progress import Progress

_SUBFOLDER = "published"


class TransformersBackend(EngineBackend):
    state_bands = len(BANDS)

    def __init__(self, name: str, progress: Progress, window: int) -> None:
        super().__init__(window)
        own = published.named_folder("hf", name)
        self._name, self._progress = name, progress
        self._folder = (own or Repository(name, progress, subfolder=_SUBFOLDER).folder).absolute()
        self._complete = self._folder if own else self._folder / "complete"
        self.spec = f"hf:{self._folder if own else name}"  # A task may be used from another folder.
        self.identity = f"hf:{published.fingerprint(own) if own else name}"
        self.state_identity = f"{self.identity} bands {BANDS} window {window}"

    @property
    def is_downloaded(self) -> bool:
        return self._complete.exists()

    async def start(self) -> None:
        await self.close()
        if not (find_spec("transformers") and find_spec("torch")):
            raise missing_extra(f"{self.spec} runs on Transformers, which", "transformers")
        async with self._fetching():
            tokenizer = await asyncio.to_thread(ChatTokenizer, self._folder, self._name)
            tokenizer.frames(["system", "user"])
            setup = Setup(self._name, self._folder, self.window, threads())
            self._client = EngineClient("mentee.models.local.hf.worker", setup)
            plan = (await self._client.ask([AskPlan()]))[0].answer
            if plan.device == "cpu":
                machine.check_memory(self._name, plan.memory_needed)
        self.window = plan.window
        notify(f"Loading {self._name} on the device '{plan.device}'.", level=logging.INFO)
        await self._begin(tokenizer, plan.capacity, checks_drafts=plan.shares_passes)

    @asynccontextmanager
    async def _fetching(self) -> AsyncIterator[None]:
        """Fetch the settings first and the weights last, so that the block can refuse a model early."""
        if self.is_downloaded:
            yield
            return
        async with locked(self._folder):
            repository, settings, weights = await published.list_files(self._name, self._progress, _SUBFOLDER)
            for file in settings:
                await repository.download(file)
            yield
            size = sum(repository.sizes[file] for file in (*settings, *weights))
            machine.check_disk(self._name, self._folder, size)
            notify(
                f"Fetching {self._name} ({machine.gigabytes(size)}) into {self._folder}, once.",
                level=logging.INFO,
            )
            for file in weights:
                await repository.download(file)
            self._complete.touch()
