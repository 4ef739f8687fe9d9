"""An executor on Ray Data, which places the workers, hands out the items, and replaces a worker that dies."""

import logging
import logging.handlers
import os
import pickle
import queue
import re
import secrets
import signal
import socket
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mentee.errors import InputError, MenteeError, ModelError, missing_extra
from mentee.learner.learner import Learner
from mentee.memory.db.sqlite import SqliteDatabase
from mentee.messages import Message, notify
from mentee.parallel.ledger import Ledger, SharedBudget
from mentee.parallel.shards import Item, Result

LOCAL = "local"

# Ray reads these as it loads, and the processes that it starts inherit them.
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_PROMPT_ENABLED": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
# Despite its name, this decides on every system whether Ray listens beyond loopback.
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# No setting stops these two. The API server asks three clouds' metadata addresses which one it is in, even
# with usage statistics off. If a later Ray renames either, patching fails and Ray is not started.
_CLOUD_PROBES = (
    "ray._private.node.Node.start_api_server",
    "ray._private.accelerators.tpu._get_tpu_metadata",
)

log = logging.getLogger(__name__)

_TRIES_FOR_AN_ITEM = 4


@contextmanager
def ray_at(address: str, cores: int | None) -> Iterator[None]:
    if not (find_spec("ray") and find_spec("pyarrow") and find_spec("pandas")):
        raise missing_extra("--ray", "ray")
    os.environ |= _QUIET
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")  # It prints errors that are none.
    if address == LOCAL:  # Without a token, any user of this machine could run code through it.
        os.environ |= _LOOPBACK_ONLY | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    import ray

    with ExitStack() as cleanup:
        cleanup.enter_context(warnings.catch_warnings(action="ignore"))
        local_options = {"num_cpus": cores, "include_dashboard": False} if address == LOCAL else {}
        try:
            # Ray would keep trying for minutes.
            plain = re.fullmatch(r"\[?([^/]+?)\]?:(\d{1,5})", address)
            if plain:
                socket.create_connection((plain[1], int(plain[2])), timeout=10).close()
            for probe in _CLOUD_PROBES:
                cleanup.enter_context(patch(probe, return_value=None))
            cleanup.callback(ray.shutdown)
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local_options)
        except AttributeError:
            raise InputError(
                f"mentee cannot stop Ray {ray.__version__} calling out.", "Install Ray 2.61."
            ) from None
        except (OSError, OverflowError, ValueError, RuntimeError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise InputError(f"Cannot use Ray at {address}: {cause}.", "Check the address.") from None
        yield


@dataclass(frozen=True)
class _WorkerConfig:
    """All that a worker is told. It finds keys in its own machine's environment."""

    work: Callable[[Learner, Any], Any]
    arguments: Mapping[str, Any]
    """Those of its `Learner`."""
    folder: Path
    is_capped: bool


class RayExecutor:
    def __init__(self, learner: Learner, arguments: Mapping[str, Any], size: int) -> None:
        self._learner, self._arguments, self.size = learner, arguments, size
        self._said: set[Message] = set()  # Each worker meets a task's notices for itself.

    def map(
        self, work: Callable[[Learner, Item], Result], items: Sequence[Item]
    ) -> Iterator[tuple[Item, Result]]:
        import ray

        if not items:
            return
        caller = self._learner.engine.context.caller
        budget, concurrency = caller.budget, caller.shared_concurrency()
        size = min(self.size, len(items), concurrency or self.size)
        arguments = {**self._arguments, "concurrency": concurrency and concurrency // size, "progress": False}
        is_capped = (budget.max_cost, budget.max_calls) != (None, None)
        config = _WorkerConfig(work, arguments, Path.cwd(), is_capped)
        actor: Any = ray.remote(num_cpus=0, max_concurrency=1_000_000)(Ledger)
        ledger = actor.remote(config, budget.max_cost, budget.max_calls, budget.spent)
        rows = [{"index": i, "item": pickle.dumps(item)} for i, item in enumerate(items)]
        outcomes = ray.data.from_items(rows, override_num_blocks=len(rows)).map(
            _Worker,
            fn_constructor_args=(ledger,),
            compute=ray.data.ActorPoolStrategy(size=size, max_tasks_in_flight_per_actor=1),
            num_cpus=1,
            max_task_retries=_TRIES_FOR_AN_ITEM - 1,
        )
        try:
            for row in outcomes.iter_rows():
                result, notices = pickle.loads(row["outcome"])
                for level, notice in notices:
                    if not isinstance(notice, Message):
                        log.log(level, notice)
                    elif notice not in self._said:
                        self._said.add(notice)
                        notify(notice.cause, notice.fix, level=level)
                if isinstance(result, MenteeError):
                    raise result
                yield items[row["index"]], result
        except ray.exceptions.RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise ModelError(f"Ray could not finish ({cause}).", "See its logs, then run again.") from None
        finally:
            with suppress(ray.exceptions.RayError):
                budget.charge(ray.get(ledger.spent.remote(), timeout=10))


class _Keeping(logging.handlers.QueueHandler):
    def prepare(self, record: logging.LogRecord) -> logging.LogRecord:
        return record  # A notice stays data, for the first process to word.


class _Worker:
    def __init__(self, ledger: Any) -> None:
        import ray

        self._config: _WorkerConfig = ray.get(ledger.config.remote())
        self._budget = SharedBudget(ledger, self._config.is_capped)
        self._learner: Learner | None = None
        self._notices: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        logging.getLogger("mentee").addHandler(_Keeping(self._notices))
        logging.getLogger("mentee").propagate = False  # Notices may quote a row, and Ray keeps its logs.
        logging.getLogger("mentee.prediction.output").setLevel(logging.INFO)
        os.environ.setdefault("MENTEE_THREADS", "1")
        with suppress(OSError):  # For relative paths, mentee.toml and .env, where the folder is shared.
            os.chdir(self._config.folder)

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        import ray

        try:
            if self._learner is None:
                self._learner = Learner(**self._config.arguments)
                self._learner.engine.context.caller.budget = self._budget  # All workers share the caps.
            result = self._config.work(self._learner, pickle.loads(row["item"]))
        except MenteeError as error:
            result = error
        ray.get(self._budget.report())
        records = [self._notices.get() for _ in range(self._notices.qsize())]
        notices = [
            (record.levelno, record.msg if isinstance(record.msg, Message) else record.getMessage())
            for record in records
        ]
        return {"index": row["index"], "outcome": pickle.dumps((result, notices))}


@contextmanager
def ray_executor(
    learner: Learner, arguments: Mapping[str, Any], address: str, workers: int | None
) -> Iterator[RayExecutor]:
    on_termination = signal.getsignal(signal.SIGTERM)
    with ray_at(address, workers):
        import ray.data  # It sets up its logging as it loads.

        signal.signal(signal.SIGTERM, on_termination)  # Ray has put its own in place.
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        machines = sum(node["Alive"] for node in ray.nodes())
        if machines > 1 and isinstance(learner.engine.store.database, SqliteDatabase):
            raise InputError("Several machines cannot share a file.", "Use --memory postgresql://...")
        cores = int(ray.cluster_resources().get("CPU", 0))
        yield RayExecutor(learner, arguments, max(workers or cores, 1))
