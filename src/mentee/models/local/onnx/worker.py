"""The child process that runs the engine.

It reads its configuration and then lists of queries, and answers each list with one pass. It lives until its
input is closed, so it ends with its parent even after `kill -9`. A crash cannot take the parent down.
"""

import os
import pickle
import signal
import sys

from mentee.models.local.onnx.engine import Engine


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What a library prints must not pass for a reply.
    engine = Engine(pickle.load(sys.stdin.buffer))
    while True:
        try:
            queries = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        pickle.dump(engine.step(queries), replies)
        replies.flush()


if __name__ == "__main__":
    serve()
