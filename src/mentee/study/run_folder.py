"""A run on disk: its record, its results, and the work that lets it resume."""

import hashlib
import json
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, TypeVar

import filelock
import pydantic

from mentee.data.output import write_text
from mentee.errors import InputError
from mentee.memory.migrations.study_runs import upgrade_cell, upgrade_record
from mentee.memory.records import now
from mentee.study.results import Cell

FORMAT = 2
SHIPPED = Path(__file__).with_name("illustration")

_LIBRARIES = ("mentee", "faiss-cpu", "numpy", "onnxruntime", "xllamacpp")
Stored = TypeVar("Stored", bound=pydantic.BaseModel)


def _versions() -> dict[str, str]:
    libraries = {name: found.version for name in _LIBRARIES for found in distributions(name=name)}
    return {"python": platform.python_version()} | libraries


class Invocation(pydantic.BaseModel):
    """One command's part in a run."""

    began: str = pydantic.Field(default_factory=now)
    plan: dict[str, Any]
    versions: dict[str, str] = pydantic.Field(default_factory=_versions)
    seconds: float | None = None
    """This stays None if the command was killed."""
    spent: dict[str, Any] | None = None


class Record(pydantic.BaseModel):
    format: int = FORMAT
    settings: dict[str, Any]
    hashes: dict[str, str]
    """There is one for each prompt, each split, and all that decides each model's replies."""
    sittings: list[Invocation] = []
    folders: dict[str, str] = {}
    """The folder of each model whose results are not filed under its own name."""

    def agrees_with(self, other: "Record") -> bool:
        has_same_hashes = all(other.hashes.get(key, own) == own for key, own in self.hashes.items())
        return has_same_hashes and self.settings == other.settings


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def named(cls, name: str, runs: Path) -> "RunFolder":
        for path in (runs / name, Path(name).expanduser()):
            if (path / "run.json").is_file():
                return cls(path)
        existing = ", ".join(sorted(path.parent.name for path in runs.glob("*/run.json")))
        advice = f"{runs} has: {existing}." if existing else "Make one with 'mentee study run'."
        raise InputError(f"There is no run '{name}'.", advice)

    @classmethod
    def to_work_in(cls, runs: Path, name: str, wanted: Record, force: bool) -> "RunFolder":
        """Return the newest of NAME, NAME-2 and so on that was made the same way, or else the next name."""
        if name != file_name(name):
            raise InputError(
                "A run's name takes letters, digits, dots, hyphens and underscores.", "Change --name."
            )
        taken = {}
        for path in runs.glob("*"):
            match = re.fullmatch(rf"{re.escape(name)}(?:-(\d+))?", path.name)
            if match and any(path.glob("[!.]*")):
                taken[int(match[1] or 1)] = cls(path)
        if not force:
            for _, folder in sorted(taken.items(), reverse=True):
                if (folder.path / "run.json").exists() and folder.record().agrees_with(wanted):
                    return folder
        number = max(taken, default=0) + 1
        return cls(runs / (name if number == 1 else f"{name}-{number}"))

    @contextmanager
    def held(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock", thread_local=False).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"Another command is working in {self.path}.", "Wait, or use another --name."
            ) from None
        with lock:
            yield

    def record(self) -> Record:
        record = _read(Record, self.path / "run.json", upgrade_record)
        if record.format > FORMAT:
            raise InputError(f"{self.path} was written by a newer mentee.", "Upgrade mentee to read it.")
        return record

    def begin(self, wanted: Record, invocation: Invocation) -> Record:
        record = self.record() if (self.path / "run.json").exists() else wanted
        record.hashes |= wanted.hashes
        record.sittings.append(invocation)
        self.save_record(record)
        return record

    def save_record(self, record: Record) -> None:
        _write(self.path / "run.json", record)

    def cells(self) -> list[Cell]:
        self.record()
        return [_read(Cell, path, upgrade_cell) for path in sorted(self.path.glob("results/*/*.json"))]

    def cell(self, place: Path) -> Cell | None:
        path = self.path / "results" / f"{place}.json"
        return _read(Cell, path, upgrade_cell) if path.exists() else None

    def save_cell(self, place: Path, cell: Cell) -> None:
        _write(self.path / "results" / f"{place}.json", cell)

    def place_of(self, model: str, split: str, repeat: int) -> Path:
        """Return the path of a model's work on a split, below the run's results and below its exports."""
        folder = file_name(self._folders.get(model, model))
        return Path(folder, file_name(split) + (f".repeat-{repeat}" if repeat > 1 else ""))

    @cached_property
    def _folders(self) -> dict[str, str]:
        return self.record().folders if (self.path / "run.json").exists() else {}

    def exports(self, place: Path) -> Path:
        return self.path / "exports" / place

    def folder_of(self, model: str, split: str) -> Path:
        """Return where this model's exports of a split should be, or else those of the run's only model."""
        models = {spec for sitting in self.record().sittings for spec in sitting.plan["models"]}
        return self.exports(self.place_of(models.pop() if len(models) == 1 else model, split, 1))

    def journal(self, repeat: int) -> Path:
        return self.path / f"replies-{repeat}.sqlite"


def file_name(text: str) -> str:
    """Make a name that is safe on every system, and different for different texts."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip(".-")[-60:]
    return plain if plain == text and text else f"{plain}-{short_hash(text)[:6]}"


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _read(kind: type[Stored], path: Path, upgrade: Callable[[Any], Any]) -> Stored:
    try:
        return kind.model_validate(upgrade(json.loads(path.read_text("utf-8"))))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        problem = error.errors()[0]["msg"] if isinstance(error, pydantic.ValidationError) else error
        raise InputError(
            f"{path} is not as a study writes it ({problem}).", "Restore or delete it."
        ) from None


def _write(path: Path, value: pydantic.BaseModel) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, value.model_dump_json(indent=1) + "\n")
