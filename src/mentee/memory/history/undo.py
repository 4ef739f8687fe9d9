"""Takes back a change, by working out what it touched from the other changes alone."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, Row, select, update

from mentee.errors import InputError, NotFound, Stale
from mentee.example import checked_label, label_key, tags_of
from mentee.kinds import kind_of
from mentee.memory import disputes, lessons, seen_sources, tasks
from mentee.memory.db import schema
from mentee.memory.forgetting import forget, tombstones
from mentee.memory.guidance import rewrites, versions
from mentee.memory.guidance.versions import MAX_RULES, StoredRule
from mentee.memory.guidance.wording import with_new_name
from mentee.memory.history import changes, erasing, log, putting, replay, states
from mentee.memory.history.changes import IS_LESSON, Cells, Recording
from mentee.memory.history.log import Change
from mentee.memory.history.replay import Blocked, Entry
from mentee.memory.history.states import Part, Setup, State
from mentee.memory.records import Lesson
from mentee.memory.serving import served_answers
from mentee.messages import Fix, Term
from mentee.task import Task
from mentee.util.text import counted, excerpt, name_key

_LISTING = Fix(
    "{} lists its changes.", Term("task.log()", "'mentee memory log'"), client="Its history lists them."
)


@dataclass(frozen=True)
class Undone:
    """What `undo` did.

    Attributes:
        change: The change that was taken back.
        removed: The number of lessons that are gone.
        restored: The number of lessons that are back, or have their earlier label and critique again.
        conflicts: A sentence for each thing that stays because of a later change, and for answers that went.
    """

    change: Change
    removed: int = 0
    restored: int = 0
    conflicts: tuple[str, ...] = ()

    def __str__(self) -> str:
        change = self.change
        lines = [f"Undid change {change.number} ({change.kind}: {change.summary})."]
        if self.removed or self.restored:
            lines.append(f"Removed {counted(self.removed, 'lesson')}, and restored {self.restored:,}.")
        return "\n".join(lines)


def undo_change(connection: Connection, task: Task, number: int | None, author: str | None = None) -> Undone:
    """Take back that change, or the last one that stands. Taking back an undo renews what it ended."""
    rows, standing = changes.all_of(connection, task), changes.standing(connection, task)
    chain = [_chosen(task, rows, standing, number)]
    while chain[-1].kind == "undo":
        chain.append(rows[chain[-1].about["undoes"]])
    recording = Recording("undo", author, undoes=chain[0].number)
    undone = _Undoing(connection, task, chain, rows, standing).run(recording)
    undoers = [recording.number, *(row.number for row in chain)]
    for position, row in enumerate(chain):
        by = None if position % 2 else undoers[position]
        connection.execute(update(schema.changes).where(schema.changes.c.key == row.key).values(undone_by=by))
    return Undone(log.newest(connection, task, 1, chain[0].number)[0], *undone)


def undo_last_label(connection: Connection, task: Task, wanted: str, author: str | None) -> Lesson | None:
    """Take back this person's last correction of a lesson. Returns the lesson, unless that had created it.

    No name is needed while all its corrections are one person's.
    """
    lesson, table = lessons.require(connection, task, wanted), schema.changes
    stands = (table.c.kind == "correction") & table.c.undone_by.is_(None)
    found = changes.entries(connection, task, IS_LESSON, schema.change_entries.c.id == lesson.id, stands)
    last = {
        disputes.person(given.author): entry.number
        for entry in found
        for given in states.labellings_of(entry.after or {})[-1:]
    }
    number = max(last.values()) if len(last) == 1 and not author else last.get(disputes.person(author))
    if number is None:
        whose, fix = ("by you ", "Give the author whose it is.") if last else ("", "Give it the right label.")
        raise InputError(f"The log has no correction of lesson {lesson.id} {whose}to undo.", fix)
    undo_change(connection, task, number, author)
    return lessons.by_keys(connection, [lesson.key]).get(lesson.key)


def _chosen(task: Task, rows: Mapping[int, Row[Any]], standing: set[int], number: int | None) -> Row[Any]:
    seen = changes.seen_revision.get()
    if number is None and seen is not None and any(row.revision > seen for row in rows.values()):
        raise Stale(f"Change {max(rows)} was made meanwhile.", "Give the number of the change to undo.")
    if number is None and not standing:
        raise InputError(f"Task '{task.name}' has no change to undo.", _LISTING)
    row = rows.get(max(standing) if number is None else number)
    if row is None:
        raise NotFound(f"Task '{task.name}' has no change {number}.", _LISTING)
    if row.undone_by:
        raise InputError(f"Change {number} is undone already, by change {row.undone_by}.")
    if row.about.get("is_final"):
        raise InputError(
            f"Change {number} is from before an undo kept what it removed.", "Teach the same again."
        )
    return row


class _Undoing:
    """Ends one change or renews it. `chain` leads from the change that was named down to that one."""

    def __init__(
        self,
        connection: Connection,
        task: Task,
        chain: Sequence[Row[Any]],
        rows: Mapping[int, Row[Any]],
        standing: set[int],
    ) -> None:
        self.connection, self.task, self.rows = connection, task, rows
        self.named, self.change, self.renews = chain[0].number, chain[-1], len(chain) % 2 == 0
        self.now, self.then = standing, standing ^ {self.change.number}
        self.later = {number for number in standing if number > self.change.number}
        self.rules = states.wordings(connection, task)
        self.remarks: list[str] = []

    def run(self, recording: Recording) -> tuple[int, int, tuple[str, ...]]:
        """Returns how many lessons went, how many were restored, and a sentence on each thing that stays."""
        connection, task, number = self.connection, self.task, self.change.number
        self._check_order()
        touched = self._touched_by(number)
        own = {id: found for (part, id), found in touched.items() if part == "lesson"}
        before = states.lesson_states(connection, task, list(own))
        absent = sum(id not in before for id in own)
        count = lessons.count(connection, task)
        staying = sum(bool(replay.replayed_lesson(task, found, self.then)) for found in own.values())
        current = states.setup_of(connection, task)
        setup = self._setup(current, touched, bool(count), count + absent - len(own) + staying > 0)
        is_respelt = _meanings(setup) != _meanings(current)
        cells = own | self._all_lessons(own) if is_respelt else own
        before = states.lesson_states(connection, task, list(cells)) if is_respelt else before
        guidance = versions.latest(connection, task)
        changed = putting.put_setup(connection, task, current, setup)
        self._put_rules(guidance.rules, setup)
        forget.release_pinned_rules(connection, changed, guidance)
        wanted = self._lessons(changed, cells, before)
        altered = [
            id for id in own if id in wanted and _said(changed, wanted[id]) != _said(changed, before.get(id))
        ]
        gone = [id for id in wanted if wanted[id] is None]
        if rewrites.texts_of(rewrites.without_lessons(changed, gone)) != rewrites.texts_of(changed):
            improved = [later for later in self.later if self.rows[later].kind == "improve"]
            raise self._refusal(improved or self._later_on("setting"))
        recording.about["kept"] = self._kept(changed, own, wanted)
        recording.keep({id: before[id] for id in altered if id in before})
        for id in altered if self.change.kind == "correction" else ():
            if (wanted[id] or {}).get("source", "file") == "file":  # No other person's label is left.
                served_answers.undo_reviews(connection, task, id)
        if own or is_respelt or setup["row"] != current["row"] or setup["label"] != current["label"]:
            self._put_lessons(wanted, any(id in before for id in altered))
        recording.write(connection, task)
        rewrites.forget(connection, task, erasing.forget_revived(connection, task, gone))
        return len(gone), len(set(altered).difference(gone)), tuple(self.remarks)

    def _refusal(self, numbers: Iterable[int]) -> InputError:
        *others, last = sorted(set(numbers))
        way = f"changes {', '.join(map(str, others))} and {last} are" if others else f"change {last} is"
        return InputError(
            f"Change {self.named} cannot be undone, because {way} in its way.",
            f"Undo {'those first, newest first' if others else 'that first'}, or make the edit yourself.",
        )

    def _check_order(self) -> None:
        """A revert logs only what differed at its time, and a task that began afresh may be another kind."""
        rows, number = self.rows, self.change.number
        way = [later for later in self.later if rows[later].kind == "revert"]
        undos = [row for row in rows.values() if row.kind == "undo" and not row.undone_by]
        if self.renews and self.change.kind == "revert":
            way += [row.number for row in undos if row.about["undoes"] < number < row.number]
        if self.renews:
            way += [later for later in changes.founders(self.connection, self.task) if later > number]
        way += [
            row.number
            for row in undos
            if row.number > self.named and changes.root_of(row, rows).number == number
        ]
        if way:
            raise self._refusal(way)

    def _touched_by(self, number: int) -> Cells:
        table = schema.change_entries
        query = select(table.c.part, table.c.id).where(table.c.change == self.rows[number].key)
        things = dict.fromkeys(map(tuple, self.connection.execute(query.order_by(table.c.key))))
        return changes.cells_of(self.connection, self.task, list(things))

    def _all_lessons(self, own: Collection[str]) -> dict[str, list[Entry]]:
        logged = changes.cells(self.connection, self.task, IS_LESSON)
        ids = (lesson.id for lesson in lessons.each(self.connection, self.task))
        return {id: logged.get(("lesson", id), []) for id in ids if id not in own}

    def _setup(self, current: Setup, touched: Cells, has_lessons: bool, will_have_lessons: bool) -> Setup:
        """Return the wanted setup. What a task was started with holds for as long as it has lessons."""
        founders = [one for one in changes.founders(self.connection, self.task)[-1:] if self.rows[one].added]
        if founders and founders[0] not in self.now and has_lessons != will_have_lessons:
            touched = self._touched_by(founders[0]) | touched
        wanted = {part: dict(found) for part, found in current.items()}
        moves = []
        for (part, _), entries in touched.items():
            held = founders if part in ("setting", "label") else []
            if part == "lesson":
                continue
            others = {entry.number for entry in entries} - {self.change.number}
            merges = {one.number for one in entries if part == "label" and not one.after} & self.later
            try:
                was = replay.replayed(entries, self.now.union(held if has_lessons else ()), self.rules)
                new = replay.replayed(entries, self.then.union(held if will_have_lessons else ()), self.rules)
            except Blocked:
                undos = [self.rows[other].undone_by or other for other in others]
                raise self._refusal(others & self.later or undos) from None
            if merges:
                raise self._refusal(merges)
            if repr(was) != repr(new):
                found = wanted[part].pop(states.name_of(part, was), None) if was else None
                moves.append(
                    (part, was, replay.patched(found, was, new) if found and was and new else new, found)
                )
            elif part == "setting" and entries[0].id == "instruction" and self.change.number in self.now:
                self.remarks.append("The task keeps its instruction, which later changes set or rely on.")
        for part, was, new, found in moves:
            is_distilled_away = part == "rule" and was and not found and was["wording"] in self.rules
            if new and (new["pinned"] if is_distilled_away else True):
                self._place(wanted, part, new)
        self._tell_labels_apart(wanted["label"])
        self._check_settings(current, wanted, will_have_lessons)
        self._keep_formats_in_use(current, wanted)
        self._keep_names_in_use(current, wanted)
        return wanted

    def _place(self, wanted: Setup, part: Part, new: State) -> None:
        name = states.name_of(part, new)
        if part == "rule" and name not in self.rules:  # It was forgotten.
            return
        is_taken = part == "rule" and name in wanted[part] and wanted[part][name]["pinned"]
        if part == "label":
            is_taken = not _meanings(wanted, True).keys().isdisjoint(map(label_key, states.names_of(new)))
        wanted[part][name] = new
        if is_taken or len(wanted["rule"]) > MAX_RULES:
            raise self._refusal(self._later_on(part))

    def _tell_labels_apart(self, wanted: dict[str, State]) -> None:
        """The log's id for a label may be another's by now, if a revert brought that one back."""
        holders = {label.id: label_key(label.value) for label in self.task.labels}
        ids = Counter(label["id"] for label in wanted.values())
        clashing = [
            name for name, one in wanted.items() if ids[one["id"]] > 1 and holders.get(one["id"]) != name
        ]
        for id, name in enumerate(clashing, max([self.task.revision, *ids]) + 1):
            wanted[name] = wanted[name] | {"id": id}

    def _later_on(self, part: Part) -> set[int]:
        found = changes.entries(self.connection, self.task, schema.change_entries.c.part == part)
        return {entry.number for entry in found} & self.later or self.later or {max(self.rows)}

    def _check_settings(self, current: Setup, wanted: Setup, will_have_lessons: bool) -> None:
        """The lessons that stay need their kind and their columns."""
        settings, task = wanted["setting"], self.task
        if not will_have_lessons:
            return
        suited = () if task.holds_advice else kind_of(task).converts_to
        if settings["kind"]["value"] not in (None, task.kind, *suited):
            settings["kind"] = current["setting"]["kind"]
            self.remarks.append("The task keeps its kind, which its lessons need.")
        if self.later and not settings["input_columns"]["value"]:
            settings |= {name: current["setting"][name] for name in ("input_columns", "label_column")}

    def _keep_formats_in_use(self, current: Setup, wanted: Setup) -> None:
        """A format that the change's lessons decided stays if later lessons were read by it."""
        if not (self.change.added and any(self.rows[number].added for number in self.later)):
            return
        for name in ("input_formats", "label_formats"):
            now, then = (setup["setting"][name]["value"] for setup in (current, wanted))
            lost = now.keys() - then.keys()
            if lost and name == "label_formats" and self.task.kind == "record":
                taught = changes.entries(self.connection, self.task, IS_LESSON)
                records = (one.after["label"] for one in taught if one.after and one.number in self.later)
                lost &= {name_key(field) for record in records for field in record}
            wanted["setting"][name] = {"name": name, "value": then | {field: now[field] for field in lost}}

    def _keep_names_in_use(self, current: Setup, wanted: Setup) -> None:
        """If lessons were taught under a label's new name, that name goes on meaning it."""
        by_id, meanings = {label["id"]: label for label in wanted["label"].values()}, _meanings(wanted, True)
        for name, label in current["label"].items():
            if name not in meanings and (renamed := by_id.get(label["id"])):
                query = select(schema.labellings.c.label).join(schema.lessons).distinct()
                given = self.connection.scalars(query.where(schema.lessons.c.task == self.task.key))
                if self.later and name in {label_key(tag) for value in given for tag in tags_of(value)}:
                    former = [*renamed["former_values"], label["value"]]
                    wanted["label"][states.name_of("label", renamed)] = renamed | {"former_values": former}

    def _put_rules(self, current: Sequence[StoredRule], setup: Setup) -> None:
        names = {label["id"]: label["name"] for label in setup["label"].values()}
        kept = {states.digest(rule.text) for rule in current}
        wanted = [rule for name, rule in setup["rule"].items() if name in kept]
        wanted.sort(key=lambda rule: rule["position"])
        for rule in sorted(
            (setup["rule"][name] for name in setup["rule"].keys() - kept), key=lambda rule: rule["position"]
        ):
            wanted.insert(rule["position"], rule)
        rules = [replace(self.rules[rule["wording"]], pinned=rule["pinned"]) for rule in wanted]
        for label in self.task.labels:  # Rules that were distilled since a renaming have the name that goes.
            if (name := names.get(label.id, label.name)) != label.name:
                rules = [
                    rule
                    if rule.pinned or not rule.chunk
                    else replace(rule, text=with_new_name(rule.text, label.name, name))
                    for rule in rules
                ]
        if rules != list(current):
            verb = f"{versions.EDITED} again as in" if self.renews else versions.UNDID
            versions.append(self.connection, self.task, rules, f"{verb} change {self.change.number}")

    def _lessons(
        self, task: Task, cells: Mapping[str, Sequence[Entry]], before: Mapping[str, State]
    ) -> dict[str, State | None]:
        """Return each lesson that would differ. Its review is the newest that it had with that label."""
        forgotten = tombstones.among(self.connection, task, [id for id in cells if id not in before])
        wanted: dict[str, State | None] = {}
        for id, entries in cells.items():
            current = before.get(id)
            state = replay.replayed_lesson(task, entries, self.then) if entries else current
            logged = (one for entry in reversed(entries) for one in (entry.before, entry.after))
            kept = [one for one in logged if one and "input" in one]
            forms = [current, *kept] if current else kept
            if id in forgotten or not forms or not (state or current):
                continue
            if state:
                alike = [form for form in forms if _said(task, form)[:2] == _said(task, state)[:2]]
                best = next((form for form in alike if form["critic"] or form["critique"]), None)
                review = {name: best and best[name] for name in states.REVIEW}
                review["first_answer"] = self._first_answer(entries, best or forms[0])
                state = forms[0] | state | review | {name: forms[0][name] for name in states.QUESTION}
            wanted[id] = state
        return wanted

    def _first_answer(self, entries: Sequence[Entry], form: State) -> Any:
        """A merge keeps the first answers that named the label which went."""
        own = (entry.before for entry in entries if entry.number == self.change.number and entry.after == {})
        unmerged = (next(own, None) or form)["first_answer"]
        if None not in (unmerged, form["first_answer"]):
            spelt = [self.task.spelt(checked_label(answer)) for answer in (unmerged, form["first_answer"])]
            return unmerged if spelt[0] == spelt[1] else form["first_answer"]
        return form["first_answer"]

    def _kept(
        self, task: Task, own: Mapping[str, Sequence[Entry]], wanted: Mapping[str, State | None]
    ) -> dict[int, int]:
        """Count the lessons that a later change's label decides, by that change."""
        kept: Counter[int] = Counter()
        for id, entries in own.items():
            later = [entry.number for entry in entries if entry.number in self.later and entry.after]
            is_claimed = any(entry.number == self.change.number and entry.after for entry in entries)
            if is_claimed and later and wanted.get(id):
                without = replay.replayed_lesson(task, entries, self.then - self.later)
                if _said(task, without) != _said(task, wanted[id]):
                    kept[later[-1]] += 1
                    self.remarks.append(f"Lesson {id} keeps what change {later[-1]} said of it.")
        return dict(kept)

    def _put_lessons(self, wanted: Mapping[str, State | None], replaces_some: bool) -> None:
        connection, change = self.connection, self.change
        lost, pinned = putting.put_lessons(connection, self.task, wanted, change.about["since"])
        task = tasks.require(connection, self.task.name)
        if lost:
            versions.publish_last_intact(connection, task, f"{versions.UNDID} change {change.number}")
        self.remarks += [
            f"The rule '{excerpt(rule)}' stems from what was undone, and stays because it is pinned."
            for rule in pinned
        ]
        is_batch = change.kind in ("learn", "import", "revert") and not self.renews
        if is_batch:
            seen_sources.unmark(connection, task, change.about.get("last_mark", 0))
        since = change.about.get("last_answer", 0) if is_batch and replaces_some else None
        if dropped := putting.drop_answers(connection, self.task, since):
            self.remarks.append(f"Took {counted(dropped, 'answer')} that drew on it out of review.")


def _said(task: Task, lesson: State | None) -> tuple[Any, ...]:
    return (task.spelt(checked_label(lesson["label"])), lesson["note"], lesson["source"]) if lesson else ()


def _meanings(setup: Setup, with_plain: bool = False) -> dict[str, str]:
    """Return the label that each name means."""
    labels = (label for label in setup["label"].values() if with_plain or label["former_values"])
    return {label_key(name): repr(label["value"]) for label in labels for name in states.names_of(label)}
