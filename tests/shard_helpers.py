import gzip
import json
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
from helpers import write_csv

HOSTED = ("--model", "openai:m", "--embedder", "openai:words")
PREDICT = ("predict", "in", "--output", "out", "--strategy", "EP_LABEL")

# What `ip link set lo up` does, for machines without iproute2.
_RAISE_LOOPBACK = (
    "import fcntl, os, socket, struct, sys;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 0x41));"
    "os.execvp(sys.argv[1], sys.argv[1:])"
)


def write_shards(folder, examples, names):
    size = len(examples) // len(names)
    for at, name in enumerate(names):
        path, own = Path(folder, name), examples[at * size : (at + 1) * size]
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = [{"text": one.input, "label": one.label} for one in own]
        lines = "".join(json.dumps(row) + "\n" for row in rows).encode()
        if path.suffix == ".csv":
            write_csv(path, own)
        elif path.suffix == ".parquet":
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
        else:
            path.write_bytes(gzip.compress(lines) if path.suffix == ".gz" else lines)


def chats(server):
    return [request for request in server.received if "messages" in request.body]


def only_loopback():
    """A command prefix for a network namespace of its own. Empty if this machine gives none."""
    for unshare in (["unshare", "--net"], ["unshare", "--net", "--map-root-user"]):
        prefix = [*unshare, sys.executable, "-c", _RAISE_LOOPBACK]
        try:
            subprocess.run([*prefix, "true"], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            continue
        return prefix
    return []
