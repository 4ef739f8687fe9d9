import os

# The test processes share the cores, and idle threads of the numerical libraries would spin against them.
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

import gc
import secrets
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import pytest
from agent_helpers import Troupe
from commands import Cli
from helpers import TICKETS, ScriptedModel, embed_words, kind_of
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from postgres import Postgres, programs
from serving import Served
from sqlalchemy import Pool, event
from stand_in import StandIn, completion

from mentee import Agent, Learner
from mentee.models.embedders import local
from mentee.util.disk import cache_folder

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
# It would draw on the constants of whichever modules are loaded, so that no two runs saw the same examples.
providers._get_local_constants = providers.Constants

DOWNLOADED_MODELS = cache_folder() / "models"
SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
IN_MEMORY = Path("/dev/shm")

local.LOADED = {}  # An encoder stays loaded for the next test.

# No test cuts the power, so waiting for a disk would show nothing.
if (
    "TMPDIR" not in os.environ
    and os.access(IN_MEMORY, os.W_OK)
    and shutil.disk_usage(IN_MEMORY).free > 4 << 30
    and not os.statvfs(IN_MEMORY).f_flag & os.ST_NOEXEC
):
    tempfile.tempdir = os.environ["TMPDIR"] = str(IN_MEMORY)


@event.listens_for(Pool, "connect")
def reverse_unordered_rows(connection, _):
    """Code that needs an order and asks for none then fails on a file, not now and then on PostgreSQL."""
    if isinstance(connection, sqlite3.Connection):
        connection.execute("PRAGMA reverse_unordered_selects=ON")


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """Each test has its own folder, cache and settings, and no key. Downloaded models are shared."""
    DOWNLOADED_MODELS.mkdir(parents=True, exist_ok=True)
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "models").symlink_to(DOWNLOADED_MODELS)
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_BASE_URL")) or name.startswith(("MENTEE_", "SNOW", "AZURE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("MENTEE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("MENTEE_CONFIG", str(tmp_path / "own.toml"))
    monkeypatch.setenv("MENTEE_THREADS", "1")


@pytest.fixture(scope="session")
def postgres():
    if not programs():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("no PostgreSQL with pgvector: install micromamba and run 'make test', or set POSTGRES_BIN")
    with Postgres() as started:
        yield started


class Places:
    """From a file's name to where that memory is in this test."""

    def __init__(self):
        self.url, self._own = None, secrets.token_hex(4)

    def __call__(self, name="memory.mentee"):
        return f"{self.url}?schema={self.schema(name)}" if self.url and "://" not in str(name) else name

    def schema(self, name="memory.mentee"):
        return f"{Path(name).stem}_{self._own}"


@pytest.fixture
def place():
    return Places()


@pytest.fixture
def in_postgres(place, postgres, own_folders, monkeypatch):
    place.url = postgres.url
    monkeypatch.setenv("MENTEE_MEMORY", place())


@pytest.fixture(autouse=True)
def database(request):
    """It is autouse, because pytest sets up no fixture that a test does not reach, even one with a value."""
    if getattr(request, "param", "file") == "postgres":
        request.getfixturevalue("in_postgres")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("long"))
    if not os.environ.get("ALL_ON_POSTGRES"):  # To save time, only a test's first case runs there.
        cases = defaultdict(list)
        for item in items:
            if item.get_closest_marker("both_databases") and item.callspec.params["database"] == "postgres":
                cases[item.function].append(item)
        further = {item for own in cases.values() for item in own[1:]}
        items[:] = [item for item in items if item not in further]


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would go through all the libraries, for about a second.


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_databases"):
        kinds = ["file"] if metafunc.definition.get_closest_marker("file_only") else ["file", "postgres"]
        metafunc.parametrize("database", kinds, indirect=True)


@pytest.fixture
def server(monkeypatch):
    with StandIn() as stand_in:
        monkeypatch.setenv("OPENAI_BASE_URL", stand_in.url)
        yield stand_in


@pytest.fixture
def model():
    return ScriptedModel()


@pytest.fixture
def open_learner(model, place):
    opened = []

    def open_one(memory="memory.mentee", **options):
        opened.append(
            Learner(place(memory), **{"model": model, "embedder": embed_words, "progress": False} | options)
        )
        return opened[-1]

    yield open_one
    for learner in opened:
        learner.close()


@pytest.fixture
def learner(open_learner):
    return open_learner()


@pytest.fixture
def taught(learner):
    learner.learn(TICKETS, instruction="Route the ticket.")
    return learner


@pytest.fixture(scope="session")
def learned_once(tmp_path_factory):
    """Where `hosted` keeps its memory, which is quicker to copy than to learn again."""
    return tmp_path_factory.mktemp("hosted") / "memory.mentee"


@pytest.fixture
def hosted(server, open_learner, place, learned_once, monkeypatch):
    """Opens learners whose model is the stand-in, on a task that it has learned.

    The model got every trial right and the classifier none, so `auto` asks it about each row and follows it.
    """
    labels = {ticket.input: ticket.label for ticket in TICKETS}

    def knows_the_tickets(request):
        return completion(labels[request.question]) if kind_of(request.messages) == "answer" else None

    open_one = partial(open_learner, model="openai:stand-in")
    if learned_once.exists() and not place.url:
        shutil.copy(learned_once, place())
        return open_one
    with StandIn() as earlier, monkeypatch.context() as patched:
        earlier.decide = knows_the_tickets
        patched.setenv("OPENAI_BASE_URL", earlier.url)
        with open_one() as teacher:
            assert not teacher.learn(TICKETS).problems
    if not place.url:
        shutil.copy(place(), learned_once)
    return open_one


@pytest.fixture
def mentee():
    return Cli()


@pytest.fixture
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public datasets are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture
def unprivileged():
    """A command prefix under which file permissions apply, even to root."""
    if os.geteuid() != 0:
        return []
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--"]
    try:
        subprocess.run([*prefix, sys.executable, "-c", ""], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("root ignores file permissions, and setpriv cannot drop that here")
    return prefix


@pytest.fixture
def troupe():
    return Troupe()


@pytest.fixture
def open_agent(troupe, place):
    opened = []

    def open_one(memory="memory.mentee", **options):
        opened.append(
            Agent(place(memory), **{"model": troupe, "embedder": embed_words, "progress": False} | options)
        )
        return opened[-1]

    yield open_one
    for agent in opened:
        agent.close()


@pytest.fixture
def hosted_troupe(server, troupe):
    """The stand-in provider, answering as the troupe does."""
    server.decide = lambda request: completion(troupe(request.messages))
    return server


@pytest.fixture
def serve(server):
    started = []

    def start(*flags, **options):
        started.append(Served(*flags, **options))
        return started[-1]

    yield start
    for served in started:
        served.stop()


@pytest.fixture(scope="module")
def browser():
    from browsing import chromium  # Only the page's tests pay for loading Playwright.

    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    from browsing import watched_page

    with watched_page(browser) as opened:
        yield opened
