"""Runs `mentee` commands, each in a process of its own.

Importing the libraries and loading the encoders takes longer than most commands, so the processes are forked
from one that has done so. A command with a prefix or variables of its own starts a fresh interpreter.
"""

import atexit
import json
import multiprocessing.forkserver
import os
import runpy
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest.mock import patch

from helpers import wait_until

STREAMS = ("stdout", "stderr")
CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods()
BEFORE_ANY_TEST = dict(os.environ)


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def last_line(self):
        return self.err.splitlines()[-1]


class Cli:
    def __call__(self, *arguments, code=0, prefix=(), env=None, stdin=b""):
        stdin = stdin.encode() if isinstance(stdin, str) else stdin
        if prefix or env or not CAN_FORK:
            outcome = run_fresh([*prefix, *self.command(arguments)], env or {}, stdin)
        else:
            outcome = run_forked(arguments, stdin)
        assert "Traceback" not in outcome.err, outcome.err
        assert outcome.code == code, outcome.err
        return outcome

    def kill_when(self, condition, *arguments):
        process = start_forked(arguments, {}, [os.devnull, os.devnull])
        try:
            wait_until(lambda: condition() or not process.is_alive())
            assert process.is_alive()
        finally:
            process.kill()
            process.join()

    def start(self, *arguments):
        return subprocess.Popen(
            self.command(arguments), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )

    def command(self, arguments):
        return [sys.executable, "-m", "mentee", *map(str, arguments)]


def run_fresh(command, env, stdin):
    done = subprocess.run(command, capture_output=True, env=os.environ | env, input=stdin)
    return Outcome(done.returncode, done.stdout.decode(), done.stderr.decode())


def run_forked(arguments, stdin):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in STREAMS]
        process = start_forked(arguments, {}, paths, stdin)
        process.join()
        return Outcome(process.exitcode, *(path.read_text(encoding="utf-8") for path in paths))


def start_forked(arguments, env, paths, stdin=b""):
    """`paths` are the files of its output and its errors. `stdin` must fit into a pipe's buffer."""
    for path in paths:
        Path(path).touch()
    given = list(map(str, arguments)), os.environ | env, paths, stdin
    process = forking().Process(target=_main, args=given)
    process.start()
    return process


@cache
def forking():
    if not CAN_FORK:
        return multiprocessing.get_context("spawn")
    multiprocessing.set_forkserver_preload(["preloaded"])
    own = {
        "MENTEE_THREADS": "1",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # Large pages are quicker to fork.
    }
    with patch.dict(os.environ, BEFORE_ANY_TEST | own, clear=True):
        multiprocessing.forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def _main(arguments, environment, paths, stdin):
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(paths, 1):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), descriptor)
    reading, writing = os.pipe()
    with os.fdopen(writing, "wb") as pipe:
        pipe.write(stdin)
    os.dup2(reading, 0)
    sys.stdin = os.fdopen(0, encoding="utf-8", closefd=False)
    sys.argv = ["mentee", *arguments]
    sys.path[0] = str(Path.cwd())  # As `python -m` has it.
    try:
        runpy.run_module("mentee", run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # A forked process would skip them.
