"""The child process that runs llama.cpp's server.

It reads its settings as one line of JSON, prints its address, and lives until its input is closed, so it
ends with its parent even after `kill -9`. A crash in native code cannot take the parent down.
"""

import json
import os
import signal
import sys


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    settings = json.loads(sys.stdin.readline())

    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = settings["path"]
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [settings["key"]]
    params.ui = False
    params.offline = True
    params.warmup = False
    params.verbosity = 1
    params.n_ctx = settings["window"]
    params.n_parallel = 1
    params.cache_ram_mib = 512  # Enough for two conversations to take turns; the default is 8 GB.
    # Weights are repacked for the CPU as they load; mapping the file as well would hold them twice.
    params.load_mode = xllamacpp.llama_load_mode.LLAMA_LOAD_MODE_NONE
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"]
    server = xllamacpp.Server(params)
    print(f"ready {server.listening_address}", flush=True)
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    serve()
