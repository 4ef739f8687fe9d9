"""Starts Ray, or joins a cluster, with all that calls out switched off."""

import logging
import os
import re
import secrets
import socket
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from unittest.mock import patch

from mentee.errors import InputError, missing_extra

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
