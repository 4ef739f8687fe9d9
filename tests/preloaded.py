"""What the process that commands are forked from does once, so that no command has to."""

import asyncio
import gc
import importlib
import tempfile
from contextlib import suppress
from functools import cache

import typer.main
from helpers import TICKETS, embed_words, obedient_reply

from mentee import Example, Learner, ModelError, cli
from mentee.models.embedders import local
from mentee.progress import Progress
from mentee.task import DEFAULT_EMBEDDER

MODULES = [
    "chardet",
    "commands",
    "faiss",
    "genai_prices",
    "mentee.agent.agent",
    "mentee.memory.db.postgres",
    "mentee.server.app",
    "mentee.study.study",
    "scipy.stats",
    "sklearn.cluster",
    "sklearn.ensemble",
]
for name in MODULES:
    importlib.import_module(name)

cli.build, typer.main.get_command = cache(cli.build), cache(typer.main.get_command)
typer.main.get_command(cli.build())

local.LOADED = {}
with suppress(ModelError):  # A command that needs them will say why they cannot be had.
    asyncio.run(local.LocalEmbedder(DEFAULT_EMBEDDER, Progress(visible=False)).start())

# A first task loads the rest, such as the dictionary and the templates.
with (
    tempfile.TemporaryDirectory() as folder,
    Learner(f"{folder}/first.mentee", model=obedient_reply, embedder=embed_words, progress=False) as learner,
):
    learner.learn(TICKETS)
    learner.evaluate([Example("Where is my parcel?", "shipping")])
gc.freeze()
gc.set_threshold(50_000)
