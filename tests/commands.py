"""Runs `mentee` commands, each in a process of its own.

Importing the libraries takes longer than most commands, so the processes are forked from one that has
imported them. A command with a prefix or variables of its own starts a fresh interpreter.
"""

import atexit
import json
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

PRELOADED = [
    "faiss",
    "mentee.agent.agent",
    "mentee.cli",
    "mentee.learner.learner",
    "mentee.server.app",
    "scipy.optimize",
    "sklearn.feature_extraction.text",
]
STREAMS = ("stdin", "stdout", "stderr")
CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods()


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
    def __call__(self, *arguments, code=0, prefix=(), env=None, stdin=""):
        if prefix or env or stdin or not CAN_FORK:
            outcome = run_fresh([*prefix, *self.command(arguments)], env or {}, stdin)
        else:
            outcome = run_forked(arguments)
        assert "Traceback" not in outcome.err, outcome.err
        assert outcome.code == code, outcome.err
        return outcome

    def start(self, *arguments):
        return subprocess.Popen(
            self.command(arguments), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )

    def command(self, arguments):
        return [sys.executable, "-m", "mentee", *map(str, arguments)]


def run_fresh(command, env, stdin):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=os.environ | env, input=stdin)
    return Outcome(done.returncode, done.stdout, done.stderr)


def run_forked(arguments):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in STREAMS]
        process = start_forked(arguments, {}, paths)
        process.join()
        return Outcome(process.exitcode, *(path.read_text(encoding="utf-8") for path in paths[1:]))


def start_forked(arguments, env, paths):
    """`paths` are the files of its three standard streams."""
    for path in paths:
        Path(path).touch()
    process = forking().Process(target=_main, args=(list(map(str, arguments)), os.environ | env, paths))
    process.start()
    return process


def forking():
    context = multiprocessing.get_context("forkserver" if CAN_FORK else "spawn")
    context.set_forkserver_preload(PRELOADED)
    return context


def _main(arguments, environment, paths):
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(paths):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), descriptor)
    sys.argv = ["mentee", *arguments]
    sys.path[0] = str(Path.cwd())  # As `python -m` has it.
    try:
        runpy.run_module("mentee", run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # A forked process would skip them.
