"""Random sequences of operations, checked against a memory that is only a dict."""

import secrets
import shutil
import tempfile
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from helpers import embed_words, obedient_reply
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from mentee import Example, Learner

TEXTS = st.sampled_from([f"secret{letter}word" for letter in "abcde"] + ["秘密の言葉 🙂"])
LABELS = st.sampled_from(["red", "green", 3, True])


@dataclass
class State:
    labels: dict = field(default_factory=dict)
    corrected: set = field(default_factory=set)
    merged: dict = field(default_factory=dict)

    def spelt(self, label):
        return self.spelt(self.merged[label]) if label in self.merged else label

    def remove(self, text):
        self.labels.pop(text, None)
        self.corrected.discard(text)


class MemoryMatchesModel(RuleBasedStateMachine):
    """Undoing the last change is going back to a copy. Forgetting removes a text from every copy."""

    def __init__(self, place):
        super().__init__()
        self.place = place

    @initialize()
    def open(self):
        self.folder = Path(tempfile.mkdtemp(dir="."))
        self.name = f"m{secrets.token_hex(4)}"
        self.now, self.forgotten, self.snapshots, self.before_changes = State(), set(), {}, []
        self.learner = self.open_learner()
        self.learner.learn([Example("first", "red")], max_critiques=0)
        self.now.labels["first"] = "red"

    def open_learner(self, **options):
        memory = self.place(self.folder / self.name)
        return Learner(memory, model=obedient_reply, embedder=embed_words, progress=False, **options)

    def teardown(self):
        if hasattr(self, "learner"):
            self.learner.close()
            shutil.rmtree(self.folder)

    @contextmanager
    def changing(self):
        before, size = deepcopy((self.now, self.forgotten)), len(self.learner.task.log())
        yield
        if len(self.learner.task.log()) > size:
            self.before_changes.append(before)
        else:
            assert before == (self.now, self.forgotten)

    @rule(
        rows=st.lists(st.tuples(TEXTS, LABELS), min_size=1, max_size=4),
        override=st.booleans(),
        critiques=st.sampled_from([None, 0, 0]),
    )
    def learn(self, rows, override, critiques):
        with self.changing():
            examples = [Example(*row) for row in rows]
            self.learner.learn(examples, override=override, max_critiques=critiques, trials=0)
            for text, given in dict(rows).items():
                if override or text not in self.now.corrected | self.forgotten:
                    if self.now.labels.get(text) != self.now.spelt(given):
                        self.now.corrected.discard(text)
                    self.now.labels[text] = self.now.spelt(given)
                    self.forgotten.discard(text)

    @rule(text=TEXTS, label=LABELS)
    def correct(self, text, label):
        with self.changing():
            self.learner.correct(text, label)
            self.now.labels[text] = self.now.spelt(label)
            self.now.corrected.add(text)
            self.forgotten.discard(text)

    @precondition(lambda self: set(self.now.labels.values()) != {"red"})
    @rule(data=st.data())
    def merge(self, data):
        gone = data.draw(st.sampled_from(sorted(set(self.now.labels.values()) - {"red"}, key=repr)))
        with self.changing():
            self.learner.task.labels.merge(gone, "red")
            self.now.merged[gone] = "red"
            self.now.labels = {text: self.now.spelt(label) for text, label in self.now.labels.items()}

    @precondition(lambda self: self.before_changes)
    @rule()
    def undo(self):
        assert self.learner.task.undo().conflicts == ()
        self.now, self.forgotten = self.before_changes.pop()

    @rule()
    def snapshot(self):
        name = f"v{len(self.snapshots)}"
        self.learner.snapshot(name)
        self.snapshots[name] = deepcopy(self.now)

    @precondition(lambda self: len(self.now.labels) > 1)
    @rule(data=st.data())
    def forget(self, data):
        text = data.draw(st.sampled_from(sorted(self.now.labels.keys() - {"first"})))
        self.learner.task.forget(Example(text).lesson_id)
        for state, forgotten in [(self.now, self.forgotten), *self.before_changes]:
            state.remove(text)
            forgotten.add(text)
        for state in self.snapshots.values():
            state.remove(text)
        stored = b"".join(path.read_bytes() for path in self.folder.iterdir())
        assert text.encode() not in stored

    @rule(into_a_new_file=st.booleans())
    def export_and_import(self, into_a_new_file):
        records = list(self.learner.memory.export())
        if into_a_new_file:
            self.learner.close()
            (self.folder / self.name).unlink(missing_ok=True)
            self.name, self.before_changes = f"m{secrets.token_hex(4)}", []
            self.learner = self.open_learner()
        self.learner.memory.import_records(records)

    @rule()
    def reopen(self):
        self.learner.close()
        self.learner = self.open_learner()

    @precondition(lambda self: self.snapshots)
    @rule(data=st.data())
    def answer_from_a_snapshot(self, data):
        name = data.draw(st.sampled_from(sorted(self.snapshots)))
        with self.open_learner(snapshot=name) as frozen:
            shown = frozen.predict("anything", strategy="EP_LABEL", k=20).lessons
        assert_same(shown, self.snapshots[name])

    @invariant()
    def memory_holds_what_the_model_does(self):
        task = self.learner.task
        assert_same(task.lessons(), self.now)
        assert set(task.summary().lessons_by_label) == set(self.now.labels.values())
        assert {lesson.input for lesson in self.learner.search("anything", limit=20)} == set(self.now.labels)
        sizes = {snapshot.name: snapshot.lessons for snapshot in task.snapshots.list()}
        assert sizes == {name: len(state.labels) for name, state in self.snapshots.items()}
        assert self.learner.memory.check() == []


def assert_same(lessons, state):
    assert sorted(repr((lesson.input, lesson.label)) for lesson in lessons) == sorted(
        map(repr, state.labels.items())
    )
    assert {lesson.input for lesson in lessons if lesson.source == "correction"} == state.corrected


@pytest.mark.both_databases
def test_the_memory_matches_the_model(place):
    how_much = settings(max_examples=2 if place.url else 8, stateful_step_count=30)
    run_state_machine_as_test(lambda: MemoryMatchesModel(place), settings=how_much)
