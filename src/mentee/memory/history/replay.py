"""Works out what a thing would be if only some of the log's changes had been made."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mentee.example import LabelValue, checked_label, label_key
from mentee.memory import disputes
from mentee.memory.guidance.versions import StoredRule
from mentee.memory.guidance.wording import with_new_name
from mentee.memory.history.states import ORIGIN, Part, State, digest, labellings_of, names_of
from mentee.task import Task

_DECIDED = ("label", "source", "note", "at")


@dataclass(frozen=True)
class Entry:
    """What one change did to one thing.

    For a lesson, `after` is what the change said of it, whether or not that won, and `before` is left out
    where the log can work it out.
    """

    number: int
    part: Part
    id: str
    before: State | None
    after: State | None
    key: int = 0


class Blocked(Exception):
    """A change edits something that would not be there."""


def replayed(
    entries: Sequence[Entry], standing: Collection[int], rules: dict[str, StoredRule]
) -> State | None:
    """Return a setting, label, rule or row. `rules` gains the wordings that renaming a label leads to."""
    state = entries[0].before
    for entry in entries:
        if entry.number not in standing:
            continue
        if entry.after and "renames" in entry.after:
            if state and (rule := rules.get(state["wording"])):
                text = with_new_name(rule.text, *entry.after["renames"])
                rules.setdefault(digest(text), replace(rule, text=text))
                state = state | {"wording": digest(text)}
        elif not (entry.before and entry.after):
            state = entry.after
        elif entry.part == "setting" and not isinstance(entry.after["value"], dict):
            state = entry.after  # It may only restate the value.
        elif state or entry.part == "row":
            state = patched(state or entry.after | {"metadata": []}, entry.before, entry.after)
        else:
            raise Blocked
    return state


def patched(state: State, before: State, after: State) -> State:
    """Do to a state what turned `before` into `after`, field by field."""
    changed = (name for name in before if repr(before[name]) != repr(after[name]))
    new = state | {name: _patched_value(state[name], before[name], after[name]) for name in changed}
    new |= {name: after[name] for name in after.get("restates", ())}
    if "former_values" in state:  # Several merges and renamings each add a name of their own.
        gone = set(map(label_key, names_of(before))) - set(map(label_key, names_of(after)))
        added = [name for name in names_of(after) if name not in names_of(before)]
        names = {label_key(name): name for name in (*names_of(state), *added)}
        gone.add(label_key(new["value"]))
        new["former_values"] = [name for key, name in names.items() if key not in gone]
    return new


def _patched_value(value: Any, before: Any, after: Any) -> Any:
    """Formats and targets go key by key, and a row's metadata entry by entry."""
    if isinstance(before, dict) or isinstance(after, dict):
        old, new = before or {}, after or {}
        kept = {key: part for key, part in (value or {}).items() if key in new or key not in old}
        merged = kept | {key: part for key, part in new.items() if old.get(key) != part}
        return None if not merged and None in (value, before, after) else merged
    if isinstance(after, list) and after and isinstance(after[0], dict):
        kept_entries = [entry for entry in value if entry in after or entry not in before]
        return kept_entries + [entry for entry in after if entry not in (*before, *value)]
    return after


def replayed_lesson(task: Task, entries: Sequence[Entry], standing: Collection[int]) -> State | None:
    """Return a lesson's label, source, note and history, decided as teaching decides them."""
    state, is_forgotten = entries[0].before, was_revived(entries)
    for entry in entries:
        claim = entry.after
        if entry.number not in standing or claim == {}:
            continue
        if claim is None or "input" in claim:  # A revert sets the whole lesson.
            state = claim
        elif state:
            state = _relabelled(task, state, _narrowed(claim, entry.before, state))
        elif not is_forgotten or claim["source"] != "file" or claim.get("override"):
            origin = {name: claim["history"][-1][name] for name in ORIGIN if claim["history"]}
            state = origin | claim | {"history": _extended([], claim, True), "note": claim["note"] or None}
    return state


def was_revived(entries: Sequence[Entry]) -> bool:
    """Whether the lesson had been forgotten before the log's first word on it."""
    first = entries[0]
    return not first.before and any(given["revived"] for given in (first.after or {}).get("history", ()))


def _relabelled(task: Task, state: State, claim: State) -> State:
    def rank(one: State) -> tuple[bool, str]:
        return one["source"] != "file", one["at"]

    def spelt(one: State) -> LabelValue:
        return task.spelt(checked_label(one["label"]))

    is_same = spelt(claim) == spelt(state) and claim["note"] in (None, state["note"])
    wins = rank(claim) >= rank(state) or (claim.get("override", False) and not is_same)
    earlier, last = labellings_of(state), labellings_of(claim)[-1:]
    is_new_vote = any(disputes.is_new_vote(task, earlier, given) for given in last)
    voted = state | {"history": _extended(state["history"], claim, is_new_vote)}
    winner = disputes.majority(task, labellings_of(voted)) if claim["source"] != "file" else None
    if winner and label_key(winner.label) != label_key(spelt(claim)):
        stays = label_key(winner.label) == label_key(spelt(state)) and state["source"] != "file"
        return voted if stays else voted | {name: getattr(winner, name) for name in _DECIDED}
    wins = wins or bool(winner and not is_same)
    new = state | {"history": _extended(state["history"], claim, is_new_vote or (wins and not is_same))}
    if wins:
        new |= {name: claim[name] for name in ("label", "source")}
    if wins and new["history"] != state["history"]:
        new["at"] = claim["at"]
    if wins and not is_same:
        new["note"] = claim["note"] or None
    return new


def _narrowed(claim: State, before: State | None, state: State) -> State:
    """A correction of a record speaks only of the fields that it changed."""
    given, old = claim["label"], (before or claim)["label"]
    if not isinstance(given, dict) or claim["source"] == "file" or given == old:
        return claim
    changed = {name for name in (*old, *given) if old.get(name) != given.get(name)}
    sides = {name: given if name in changed else state["label"] for name in (*state["label"], *given)}
    label = {name: side[name] for name, side in sides.items() if name in side}
    history = [entry | {"label": label} if entry["label"] == given else entry for entry in claim["history"]]
    return claim | {"label": label, "history": history}


def _extended(history: Sequence[State], claim: State, relabels: bool) -> list[State]:
    """A labelling that only repeated an earlier one enters the history once that one has left it."""
    extended = list(history)
    for entry in claim["history"]:
        given = {name: value for name, value in entry.items() if name != "repeats"}
        is_needed = relabels and entry is claim["history"][-1]
        is_new = identity(given) not in map(identity, extended)
        if given not in extended and (is_needed or is_new or not entry.get("repeats")):
            extended.append(given)
    return extended


def identity(given: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return what two labellings share if one repeats the other."""
    return checked_label(given["label"]), *(given[name] for name in ("source", "author", "note", *ORIGIN))
