"""Random sequences of operations, checked against a memory that is only a list of changes to a few dicts."""

import json
import os
import re
import secrets
import shutil
import tempfile
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from helpers import embed_words, obedient_reply
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from mentee import Example, InputError, Learner, Memory

TEXTS = st.sampled_from([f"secret{letter}word" for letter in "abc"] + ["秘密の言葉 🙂"])
LABELS = st.sampled_from(["red", "green", 3, True])
RECORDS = st.fixed_dictionaries(
    {"size": st.sampled_from(["big", "wee"]), "town": st.sampled_from(["Oslo", "Rome"])}
)
ADDRESS = "ash@example.org"


@dataclass
class State:
    """Labels go by the names that they were first given, and rules by their first wordings."""

    lessons: dict = field(default_factory=dict)
    corrected: set = field(default_factory=set)
    merged: set = field(default_factory=set)
    names: dict = field(default_factory=dict)
    descriptions: dict = field(default_factory=dict)
    rules: dict = field(default_factory=dict)
    instruction: str | None = None

    def spelt(self, label):
        if isinstance(label, dict):
            return label
        label = "red" if label in self.merged else label
        return self.names.get(label, label)

    def labels(self):
        return {text: self.spelt(label) for text, label in self.lessons.items()}

    def remove(self, text):
        self.lessons.pop(text, None)
        self.corrected.discard(text)


@dataclass
class Model:
    """The state is always worked out afresh, from the changes that stand."""

    changes: dict = field(default_factory=dict)
    undoes: dict = field(default_factory=dict)
    undone: set = field(default_factory=set)
    forgotten_after: dict = field(default_factory=dict)
    """For each text, the last change that is to know nothing of it."""
    snapshots: dict = field(default_factory=dict)

    def state(self):
        state = State()
        for number, change in self.changes.items():
            if number not in self.undone:
                change(state, self.forgotten_after.keys() - state.lessons.keys())
                for text in (text for text, last in self.forgotten_after.items() if number <= last):
                    state.remove(text)
        return state

    def forgotten(self):
        return self.forgotten_after.keys() - self.state().lessons.keys()

    def forget(self, texts):
        self.forgotten_after |= dict.fromkeys(texts, max(self.changes))


class MemoryMatchesModel(RuleBasedStateMachine):
    def __init__(self, place):
        super().__init__()
        self.place = place

    @initialize(has_records=st.sampled_from([False, False, True]))
    def open(self, has_records):
        self.folder, self.name = Path(tempfile.mkdtemp(dir=".")), f"m{secrets.token_hex(4)}"
        self.model, self.has_records, self.made = Model(), has_records, 0
        self.forgotten_rules, self.is_masked, self.export, self.backup = set(), False, None, None
        self.learner = self.open_learner()
        first = {"size": "big", "town": "Oslo"} if has_records else "red"
        with self.changing(lambda state, _: state.lessons.update(first=first)):
            self.learner.learn([Example("first", first)], max_critiques=0)

    def open_learner(self, **options):
        memory = self.place(self.folder / self.name)
        return Learner(memory, model=obedient_reply, embedder=embed_words, progress=False, **options)

    def teardown(self):
        if hasattr(self, "learner"):
            self.learner.close()
            shutil.rmtree(self.folder)

    @property
    def task(self):
        return self.learner.task

    def last_change(self):
        return self.task.log(limit=1)[0].number

    def new_text(self, opening):
        self.made += 1
        return f"{opening}{self.made}x"

    def label(self, data):
        return data.draw(RECORDS if self.has_records else LABELS)

    @contextmanager
    def changing(self, change):
        """What is not logged has altered nothing, which the invariant then shows."""
        yield
        if (number := self.last_change()) not in {*self.model.changes, *self.model.undoes}:
            self.model.changes[number] = change

    @rule(
        data=st.data(),
        texts=st.lists(TEXTS, min_size=1, max_size=3, unique=True),
        override=st.sampled_from([False, False, True]),
        distils=st.sampled_from([False, False, True]),
        instruction=st.sampled_from([None, None, "Sort it.", "Route it."]),
    )
    def learn(self, data, texts, override, distils, instruction):
        rows = {text: self.label(data) for text in texts}
        left_out = set() if override else self.model.forgotten()

        def learn(state, forgotten):
            state.instruction = instruction or state.instruction
            for text, label in rows.items():
                if override or text not in state.corrected | forgotten | left_out:
                    if state.labels().get(text) != state.spelt(label):
                        state.corrected.discard(text)
                    if text not in state.corrected:
                        state.lessons[text] = label

        examples = [Example(text, label, metadata={"key": text}) for text, label in rows.items()]
        critiques = None if distils and not self.has_records else 0
        with self.changing(learn):
            self.learner.learn(
                examples, override=override, max_critiques=critiques, trials=0, instruction=instruction
            )

    @rule(data=st.data(), text=TEXTS, note=st.sampled_from([None, None, f"Ask {ADDRESS}"]))
    def correct(self, data, text, note):
        label, old = self.label(data), self.model.state().lessons.get(text)
        fields = (
            {name: label[name] for name in label if label[name] != old[name]}
            if self.has_records and old
            else {}
        )

        def correct(state, _):
            is_narrow = fields and text in state.lessons
            state.lessons[text] = state.lessons[text] | fields if is_narrow else label
            state.corrected.add(text)

        with self.changing(correct):
            self.learner.correct(text, fields or label, note=note, critique=False)

    @precondition(lambda self: not self.has_records)
    @rule(label=LABELS, edit=st.sampled_from(["describe", "rename", "merge"]))
    def edit_a_label(self, label, edit):
        now, text = self.model.state(), self.new_text("name")
        if label in now.merged or now.spelt(label) not in now.labels().values():
            return
        if edit == "describe":
            with self.changing(lambda state, _: state.descriptions.update({label: text})):
                self.task.labels.describe(now.spelt(label), text)
        elif edit == "rename":
            with self.changing(lambda state, _: state.names.update({label: text})):
                self.task.labels.rename(now.spelt(label), text)
        elif label != "red":
            inherited = None if "red" in now.descriptions else now.descriptions.get(label)

            def merge(state, _):
                state.merged.add(label)
                state.descriptions.pop(label, None)
                state.descriptions |= {"red": inherited} if inherited else {}

            with self.changing(merge):
                self.task.labels.merge(now.spelt(label), "red")

    @rule(data=st.data(), edit=st.sampled_from(["edit", "edit", "edit", "pin", "remove", "forget", "add"]))
    def edit_a_rule(self, data, edit):
        rules, text, editor = (
            self.written_rules(self.model.state()),
            self.new_text("Written"),
            self.task.guidance,
        )
        if edit == "add" or not rules:
            with self.changing(lambda state, _: state.rules.update({text: {"text": text, "pinned": True}})):
                editor.add(text)
            return
        first, old = data.draw(st.sampled_from(sorted(rules.items())))
        number = [rule.text for rule in editor.get().rules].index(old["text"]) + 1
        if edit == "forget":
            editor.forget(number)
            self.forgotten_rules.add(old["text"])
            assert not self.holds(old["text"])
        elif edit == "remove":
            with self.changing(lambda state, _: state.rules.pop(first, None)):
                editor.remove(number)
        else:
            new = {"pinned": not old["pinned"]} if edit == "pin" or not old["pinned"] else {}
            new |= {"text": text} if edit == "edit" else {}
            with self.changing(lambda state, _: state.rules[first].update(new)):
                editor.edit(number, text) if edit == "edit" else editor.pin(number, new["pinned"])

    def written_rules(self, state):
        return {
            first: rule for first, rule in state.rules.items() if rule["text"] not in self.forgotten_rules
        }

    def undoable(self):
        """All but the first change, and the undoing of imports, which the model cannot work out."""
        log = self.task.log()[:-1]
        imports = [change.number for change in log if change.kind == "import"]
        return [change.number for change in log if not change.undone_by and change.undoes not in imports]

    @precondition(lambda self: self.undoable())
    @rule(data=st.data(), how_many=st.integers(1, 3))
    def undo(self, data, how_many):
        for _ in range(how_many):
            self.undo_one(data.draw(st.sampled_from(self.undoable())))
            self.memory_holds_what_the_model_does()

    def undo_one(self, number):
        before, root = list(self.learner.memory.export()), number
        while root in self.model.undoes:
            root = self.model.undoes[root]
        try:
            self.task.undo(number)
        except InputError as error:
            assert re.search(r"changes? \d.* in its way", error.cause)  # noqa: PT017
            assert number != self.last_change()
            assert list(self.learner.memory.export()) == before
        else:
            had = self.model.state().lessons.keys()
            self.model.undoes[self.last_change()] = number
            self.model.undone ^= {root}
            self.model.forget(self.model.forgotten() & had)

    @precondition(lambda self: len(self.model.snapshots) < 2)
    @rule()
    def snapshot(self):
        name = f"v{len(self.model.snapshots)}"
        self.task.snapshots.create(name)
        self.model.snapshots[name] = self.model.state()

    @precondition(lambda self: self.model.snapshots)
    @rule(data=st.data())
    def revert(self, data):
        name = data.draw(st.sampled_from(sorted(self.model.snapshots)))
        frozen, had = deepcopy(self.model.snapshots[name]), self.model.state().lessons.keys()
        for text in self.model.forgotten():
            frozen.remove(text)
        with self.changing(lambda state, _: vars(state).update(vars(deepcopy(frozen)))):
            self.task.snapshots.revert(name)
        self.model.forget(self.model.forgotten() & had)
        if not self.has_records:
            with self.open_learner(snapshot=name) as answering:
                shown = answering.predict("anything", strategy="EP_LABEL", k=20).lessons
            assert_same(shown, self.model.snapshots[name])

    @rule(text=TEXTS)
    def forget(self, text):
        """Whatever holds the text, be it only the log or a snapshot."""
        with suppress(InputError):
            self.task.forget(Example(text).lesson_id)
            self.model.forget([text])
            for state in self.model.snapshots.values():
                state.remove(text)
        assert not self.holds(text)

    def holds(self, text):
        stored = b"".join(path.read_bytes() for path in self.folder.iterdir())
        return text.encode() in stored or text in repr(self.task.log())

    @precondition(lambda self: not self.is_masked)
    @rule()
    def mask(self):
        said = self.task.info().instruction
        with suppress(InputError), self.changing(lambda state, _: vars(state).update(instruction=said)):
            self.learner.learn(mask=["email"], instruction=said or "", max_critiques=0)
            self.is_masked = True

    @rule()
    def export_or_import(self):
        """An old export brings back nothing that was forgotten, and can be undone."""
        if self.export is None:
            self.export = list(self.learner.memory.export())
            return
        last, self.export, records = self.last_change(), None, self.export
        known = {snapshot.name for snapshot in self.task.snapshots.list()}
        with suppress(InputError), self.changing(lambda *_: None):
            self.learner.memory.import_records(records)
        self.nothing_forgotten_or_masked_is_back()
        for name in {snapshot.name for snapshot in self.task.snapshots.list()} - known:
            self.task.snapshots.delete(name)
        if self.last_change() != last:
            self.task.undo()
            self.model.undoes[last + 2] = last + 1
            self.model.undone.add(last + 1)

    @precondition(lambda self: not self.place.url)
    @rule()
    def back_up_or_restore(self):
        path = Path(f"{self.name}.backup")
        if self.backup is None:
            self.learner.memory.backup(path)
            self.backup = deepcopy(self.model)
            return
        self.learner.close()
        with suppress(InputError):  # It is refused if the backup holds what is masked now.
            Memory.restore(path, self.folder / self.name)
            forgotten, self.model = self.model.forgotten(), self.backup
            self.model.forget(forgotten)
            for state in self.model.snapshots.values():
                list(map(state.remove, forgotten))
        for other in [path, *(one for one in self.folder.iterdir() if one.name != self.name)]:
            other.unlink()
        self.learner, self.backup = self.open_learner(), None

    def nothing_forgotten_or_masked_is_back(self):
        assert self.model.forgotten().isdisjoint(lesson.input for lesson in self.task.lessons())
        assert self.forgotten_rules.isdisjoint(rule.text for rule in self.task.guidance.get().rules)
        if self.is_masked:
            assert self.task.info().settings.mask == ("email",)
            assert ADDRESS not in json.dumps(list(self.learner.memory.export())) + repr(self.task.log())

    @invariant()
    def memory_holds_what_the_model_does(self):
        state, info = self.model.state(), self.task.info()
        assert_same(self.task.lessons(), state)
        assert info.instruction == state.instruction
        described = {state.spelt(label): text for label, text in state.descriptions.items()}
        assert {label.value: label.description for label in info.labels if label.description} == described
        if not self.has_records:
            named = {"red", *state.names, *state.descriptions, *state.lessons.values()}
            assert set(info.values) == set(map(state.spelt, named))
        written = [
            (rule.text, rule.pinned) for rule in self.task.guidance.get().rules if "Written" in rule.text
        ]
        assert sorted(written) == sorted(
            (rule["text"], rule["pinned"]) for rule in self.written_rules(state).values()
        )
        assert {lesson.input for lesson in self.learner.search("anything", limit=20)} == set(state.lessons)
        sizes = {snapshot.name: snapshot.lessons for snapshot in self.task.snapshots.list()}
        assert sizes == {name: len(frozen.lessons) for name, frozen in self.model.snapshots.items()}
        self.nothing_forgotten_or_masked_is_back()
        assert self.learner.memory.check() == []


def assert_same(lessons, state):
    def listed(labels):
        return sorted(json.dumps(pair, sort_keys=True) for pair in labels.items())

    assert listed({lesson.input: lesson.label for lesson in lessons}) == listed(state.labels())
    assert {lesson.input for lesson in lessons if lesson.source == "correction"} == state.corrected


@pytest.mark.both_databases
def test_the_memory_matches_the_model(place):
    """MODEL_EXAMPLES=500 searches further. A failure is not shrunk, which would take many minutes."""
    examples = int(os.environ.get("MODEL_EXAMPLES", 3 if place.url else 15))
    how_much = settings(max_examples=examples, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(lambda: MemoryMatchesModel(place), settings=how_much)
