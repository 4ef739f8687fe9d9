"""Whether this machine has the disk and the memory that a model needs."""

import shutil
from pathlib import Path

import psutil

from mentee.errors import ModelError
from mentee.messages import Fix, notify, option

_SMALLER = option("model", "local:smollm2-360m")
_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def check_disk(name: str, folder: Path, total: int) -> None:
    """Refuse if `folder` cannot grow to `total` bytes. What an interrupted run left there counts."""
    needed = total - sum(path.stat().st_size for path in folder.iterdir())
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise ModelError(
            f"{name} needs {gigabytes(needed)} of free disk in {folder}, which has {gigabytes(free)}.",
            Fix(
                "Free some space, set MENTEE_CACHE to another disk, or choose a smaller model, such as {}.",
                _SMALLER,
            ),
        )


def check_memory(name: str, needed: int) -> None:
    """Refuse a model that can never fit, and warn if other programs leave too little for it now."""
    memory = psutil.virtual_memory()
    total = min([memory.total, *_container_limits()])
    if total < needed:
        raise ModelError(
            f"{name} needs {gigabytes(needed)} of memory, and this machine has {gigabytes(total)}.",
            Fix("Choose a smaller model, such as {}, or a hosted one.", _SMALLER),
        )
    if memory.available < needed:
        notify(
            f"{name} needs up to {gigabytes(needed)} of memory, and {gigabytes(memory.available)} is free.",
            Fix("If it is slow, close other programs or choose a smaller model, such as {}.", _SMALLER),
        )


def gigabytes(size: int) -> str:
    return f"{size / 1e9:.1f} GB"


def _container_limits() -> list[int]:
    limits = [path.read_text(encoding="ascii").strip() for path in _CONTAINER_LIMITS if path.is_file()]
    return [int(limit) for limit in limits if limit.isdigit()]
