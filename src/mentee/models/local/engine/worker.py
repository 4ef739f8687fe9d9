"""The child process that runs an engine.

It reads its configuration and then lists of queries, and answers each list with one pass. It lives until its
input is closed, so it ends with its parent even after `kill -9`. A crash cannot take the parent down.
"""

import os
import pickle
import signal
import sys
from collections.abc import Callable
from typing import Any

from mentee.errors import MenteeError


def serve(open_engine: Callable[[Any], Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What a library prints must not pass for a reply.
    config, engine = pickle.load(sys.stdin.buffer), None
    while True:
        try:
            queries, clears_cache = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            if engine and clears_cache:
                engine.clear_cache()
            engine = engine or open_engine(config)
            reply = engine.step(queries)
        except MenteeError as error:
            reply = error
        pickle.dump(reply, replies)
        replies.flush()
