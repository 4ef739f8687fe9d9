"""Turns the hashes under which formats 1 and 2 stored trials and rule chunks into those of format 3.

The old ones cover the texts of format 1's templates, whichever were really used. A hash that does not match
the task as it stands was stale already, and is left alone.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from mentee.example import label_key
from mentee.memory.migrations.local_specs import full_model

# The built-in templates that format 2 reworded or added, as format 3 knows them.
NEWER_TEMPLATES = {"task": "327e468968906a02", "contrast": "030ae2aa193b16ba"}
_OF_TRIALS = ("task", "question", "review", "repair")
_OF_RULES = ("task", "entry", "distil", "merge")
_DISTILLED_BY, _CONTRASTED_BY = "distilled by ", "labels contrasted by "


@dataclass(frozen=True)
class Rehasher:
    """What one task's hashes cover. `history` is the description of each version of its guidance."""

    instruction: str | None
    settings: Mapping[str, Any]
    labels: Sequence[Mapping[str, Any]]
    written_rules: Sequence[str]
    history: Sequence[str]
    has_new_instruction: bool = False
    overrides: Mapping[str, str] = field(default_factory=dict)

    def trial_bases(self) -> tuple[str, str]:
        """Return the old and the new basis of the trials that hold."""
        described = sorted((one["name"], one["description"]) for one in self.labels if one.get("description"))
        shown = [self.instruction, described, self.settings.get("prompted_fields", []), self.written_rules]
        return _hash(*shown, self._texts), _hash(*shown, [self._identity[name] for name in _OF_TRIALS])

    def fingerprint(self, level: int, stored: str, lessons: Sequence[Mapping[str, Any]]) -> str:
        """Return a chunk's new fingerprint. Only a contrast of labels, at level -1, needs its lessons."""
        content, _, rest = stored.partition(":")
        if level < 0:
            labelled = sorted((one["id"], label_key(one["label"]), one.get("note") or "") for one in lessons)
            for old, new in map(self._rule_bases, self._critics):
                if content == _hash(old, self.overrides.get("contrast"), labelled, length=32):
                    return f"{_hash(new, self._identity['contrast'], labelled, length=32)}:{rest}"
            return stored
        if rest:
            return f"{content}:{dict(map(self._rule_bases, self._critics)).get(rest, rest)}"
        # Format 1 did not record what a chunk was written under. It stands, unless a change is on record.
        critic = self._authors(_DISTILLED_BY)[-1:] or self._critics
        return f"{content}:{'unknown' if self.has_new_instruction else self._rule_bases(critic[0])[1]}"

    @cached_property
    def _texts(self) -> dict[str, str]:
        return format_1_templates(self.overrides)

    @cached_property
    def _identity(self) -> dict[str, str]:
        hashes = {name: template_hash(text) for name, text in self._texts.items()}
        return hashes | {name: known for name, known in NEWER_TEMPLATES.items() if name not in self.overrides}

    @cached_property
    def _critics(self) -> list[str]:
        """The models that may have written the task's rules, the likeliest first."""
        remembered = filter(None, map(self.settings.get, ("critic", "model")))
        return list(dict.fromkeys([*remembered, *self._authors(_DISTILLED_BY, _CONTRASTED_BY), "local"]))

    def _authors(self, *openings: str) -> list[str]:
        return [change.partition(" by ")[2] for change in self.history if change.startswith(openings)]

    def _rule_bases(self, critic: str) -> tuple[str, str]:
        return (
            _hash(self.instruction, critic, [self._texts[name] for name in _OF_RULES]),
            _hash(self.instruction, full_model(critic), [self._identity[name] for name in _OF_RULES]),
        )


def format_1_templates(overrides: Mapping[str, str]) -> dict[str, str]:
    built_in = json.loads(Path(__file__).with_name("format_1_templates.json").read_text("utf-8"))
    return {**built_in, **overrides}


def template_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _hash(*parts: object, length: int = 16) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:length]
