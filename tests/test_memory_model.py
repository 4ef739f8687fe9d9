"""Random sequences of operations, checked against a memory that is only a dict."""

import secrets
import shutil
import tempfile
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

TEXTS = st.sampled_from([f"secret{letter}word" for letter in "abcdefg"] + ["秘密の言葉 🙂"])
LABELS = st.sampled_from(["red", "green", 3, True])


class MemoryMatchesModel(RuleBasedStateMachine):
    def __init__(self, place):
        super().__init__()
        self.place = place

    @initialize()
    def open(self):
        self.folder = Path(tempfile.mkdtemp(dir="."))
        self.name = f"m{secrets.token_hex(4)}"
        self.labels, self.corrected, self.forgotten = {}, set(), set()
        self.learner = self.open_learner()

    def open_learner(self):
        return Learner(
            self.place(self.folder / self.name), model=obedient_reply, embedder=embed_words, progress=False
        )

    def teardown(self):
        if hasattr(self, "learner"):
            self.learner.close()
            shutil.rmtree(self.folder)

    @rule(
        rows=st.lists(st.tuples(TEXTS, LABELS), min_size=1, max_size=4),
        override=st.booleans(),
        critiques=st.sampled_from([None, 0]),
    )
    def learn(self, rows, override, critiques):
        self.learner.learn([Example(*row) for row in rows], override=override, max_critiques=critiques)
        for text, label in dict(rows).items():
            if override or text not in self.corrected | self.forgotten:
                if self.labels.get(text) != label:
                    self.corrected.discard(text)
                self.labels[text] = label
                self.forgotten.discard(text)

    @rule(text=TEXTS, label=LABELS)
    def correct(self, text, label):
        self.learner.correct(text, label)
        self.labels[text] = label
        self.corrected.add(text)
        self.forgotten.discard(text)

    @precondition(lambda self: self.labels)
    @rule(data=st.data())
    def forget(self, data):
        text = data.draw(st.sampled_from(sorted(self.labels)))
        self.learner.task.forget(Example(text).lesson_id)
        del self.labels[text]
        self.corrected.discard(text)
        self.forgotten.add(text)

    @precondition(lambda self: self.labels or self.forgotten)
    @rule(into_a_new_file=st.booleans())
    def export_and_import(self, into_a_new_file):
        records = list(self.learner.memory.export())
        if into_a_new_file:
            self.learner.close()
            (self.folder / self.name).unlink(missing_ok=True)
            self.name = f"m{secrets.token_hex(4)}"
            self.learner = self.open_learner()
        self.learner.memory.import_records(records)

    @rule()
    def reopen(self):
        self.learner.close()
        self.learner = self.open_learner()

    @precondition(lambda self: self.labels or self.forgotten)
    @invariant()
    def memory_holds_what_the_model_does(self):
        lessons = self.learner.task.lessons()
        assert sorted(repr((one.input, one.label)) for one in lessons) == sorted(
            map(repr, self.labels.items())
        )
        assert {one.input for one in lessons if one.source == "correction"} == self.corrected
        assert set(self.learner.task.summary().lessons_by_label) == set(self.labels.values())
        assert {one.input for one in self.learner.search("anything", limit=20)} == set(self.labels)
        assert self.learner.memory.check() == []

    @invariant()
    def forgotten_text_is_in_no_file(self):
        stored = b"".join(path.read_bytes() for path in self.folder.iterdir())
        assert not any(text.encode() in stored for text in self.forgotten)


@pytest.mark.both_databases
def test_the_memory_matches_the_model(place):
    how_much = settings(max_examples=8 if place.url else 30, stateful_step_count=20)
    run_state_machine_as_test(lambda: MemoryMatchesModel(place), settings=how_much)
