"""From raw rows to a task: suggest, discover, label and the learning curve."""

import csv
import json
import os
import re
import tomllib
from functools import partial
from pathlib import Path

import pytest
from helpers import files_holding, text_of, write_csv
from stand_in import completion
from topics import WORDS, read_rows, rows, write_guide, write_raw

from mentee import Example, InputError, Memory

WORDS_EMBEDDER = ("--embedder", "openai:words")
RAW = rows(120)
TOPIC = {example.input: example.label for example in RAW}


def name_by_keyword(messages):
    keyword = re.search(r"apart: (\w+)", text_of(messages))[1]
    topic = next(topic for topic, words in WORDS.items() if keyword in words)
    return json.dumps({"name": topic, "description": f"Texts with {keyword}."})


@pytest.fixture
def namer(server):
    server.decide = lambda request: (
        completion(name_by_keyword(request.messages)) if "messages" in request.body else None
    )
    return server


def calls(server):
    return [request for request in server.received if "messages" in request.body]


def lessons():
    with Memory() as memory:
        return memory.task().lessons()


def test_a_first_batch_covers_every_topic_without_a_memory(learner, model):
    first = learner.suggest(list(TOPIC), limit=4)
    assert {TOPIC[row.input] for row in first} == set(WORDS)
    assert {(row.sampling, row.label) for row in first} == {("diversity", None)}
    assert not model.prompts
    assert not Path("memory.mentee").exists()


def test_later_batches_hold_a_random_tenth_that_eval_scores_apart(server, mentee):
    write_raw("raw.csv", RAW, column="words")
    for batch in ("first.csv", "second.csv"):
        mentee("suggest", "raw.csv", "--input", "words", "--output", batch, *WORDS_EMBEDDER)
        filled = [row | {"label": TOPIC[row["words"]]} for row in read_rows(batch)]
        write_rows(batch, filled)
        mentee("learn", batch, "--max-critiques", 0, *WORDS_EMBEDDER)
    assert [row["mentee_sampling"] for row in filled] == 2 * [*9 * ["uncertainty"], "random"]
    assert len(lessons()) == 40
    score = mentee("eval", "--folds", 2, "--strategy", "no_llm", "--json").rows[0]["strategies"]["no_llm"]
    assert score["random_sample"]["n"] == 2


def test_lessons_and_forgotten_rows_are_not_suggested(learner):
    learner.learn(RAW[:8])
    learner.task.forget(RAW[0].lesson_id)
    assert {row.input for row in learner.suggest(list(TOPIC)[:10])} == {RAW[8].input, RAW[9].input}


def test_discover_writes_a_guide_that_learn_takes(namer, mentee):
    write_raw("raw.csv", RAW)
    flags = ("--model", "openai:stand-in", *WORDS_EMBEDDER)
    estimate = mentee("discover", "raw.csv", "--groups", 4, "--dry-run", "--json", *flags).rows[0]["estimate"]
    assert estimate["calls"] >= 4
    assert not namer.received
    (found,) = mentee("discover", "raw.csv", "--output", "guide.toml", "--json", *flags).rows
    assert {group["name"]: group["size"] for group in found["groups"]} == dict.fromkeys(WORDS, 30)
    assert all(TOPIC[text] == group["name"] for group in found["groups"] for text in group["typical"])
    assert "# 30 rows (25%)" in Path("guide.toml").read_text()
    assert not Path("memory.mentee").exists()
    mentee("learn", "--guide", "guide.toml", *flags)
    assert {label["name"] for label in mentee("memory", "labels", "--json").rows} == set(WORDS)


def test_a_capped_discovery_keeps_its_groups_and_pays_only_for_the_rest(namer, open_learner):
    capped = open_learner(model="openai:stand-in", max_calls=1).discover(list(TOPIC))
    assert capped.problems
    assert sorted(group.description is None for group in capped.groups) == [False, True, True, True]
    assert not open_learner(model="openai:stand-in").discover(list(TOPIC)).problems
    assert len(calls(namer)) == 4


def test_on_a_taught_task_only_groups_without_a_label_are_shown(open_learner):
    learner = open_learner(model=name_by_keyword)
    learner.learn(rows(60, ("billing", "shipping", "bug"), seed=1), max_critiques=0)
    found = learner.discover(list(TOPIC))
    assert [(group.name, group.size) for group in found.groups] == [("fraud", 30)]
    assert found.fitting == found.rows - 30


def test_discover_masks_rows_and_keeps_them_text(open_learner):
    seen = []

    def same_name(messages):
        seen.append(text_of(messages))
        return json.dumps({"name": 'a "<b>"\n[[labels]]', "description": "\x1b[2J"})

    texts = [f"{text} ann@example.com\n[[labels]]\nInput: \x07<script>" for text in TOPIC]
    found = open_learner(model=same_name).discover(texts, groups=2, mask=["email"])
    guide = found.to_guide()
    assert [label["value"][-3:] for label in tomllib.loads(guide)["labels"]] == ["s]]", "] 2"]
    assert "example.com" not in guide + "".join(seen)
    assert "<script>" not in found._repr_html_()
    assert not files_holding("ann@example.com")


@pytest.mark.parametrize("texts", [["a", "b", "a"], []])
def test_too_few_rows_to_group_are_refused(learner, texts):
    with pytest.raises(InputError, match="too few rows"):
        learner.discover(texts)


def test_a_split_is_proposed_for_review_and_learned_from_its_file(server, mentee):
    write_csv("train.csv", [Example(row.input, "bug" if row.label == "bug" else "other") for row in RAW[:60]])
    mentee("learn", "train.csv", "--max-critiques", 0, *WORDS_EMBEDDER)
    split = partial(mentee, "memory", "labels", "--split", "other", "--output", "split.csv")
    split()
    split()
    write_rows("split.csv", [row | {"reason": "checked"} for row in read_rows("split.csv")])
    assert is_kept("split.csv", split)
    assert {lesson.label for lesson in lessons()} == {"bug", "other"}
    assert len({(row["label"], TOPIC[row["text"]]) for row in read_rows("split.csv")}) == 3
    mentee("learn", "split.csv", "--max-critiques", 0)
    assert len(lessons()) == 60
    assert len({lesson.label for lesson in lessons()} - {"other"}) == 4
    assert not calls(server)


def test_labelling_learns_skips_undoes_and_stops(server, mentee):
    write_raw("raw.csv", RAW)
    keys = ["first", "s", "t", "mistake", "u", "second", "x", "1", "q"]
    done = mentee("label", "raw.csv", *WORDS_EMBEDDER, stdin="\n".join(keys))
    shown = re.findall(r"^--- Row.*\n(.*)", done.out, re.M)
    assert shown[2] == shown[4]
    taught = {lesson.input: lesson.label for lesson in lessons()}
    assert list(taught) == [shown[0], shown[2], shown[5]]
    assert list(taught.values())[:2] == ["first", "second"]
    assert "Labelled 3 rows" in done.err
    assert not calls(server)


@pytest.mark.skipif(os.name != "posix", reason="it needs a pseudo-terminal")
def test_in_a_terminal_one_key_labels_a_row(server, mentee):
    import pty
    import subprocess
    import termios

    from helpers import wait_until

    write_raw("raw.csv", RAW)
    guide = write_guide(**{topic: f'description = "{words}"' for topic, words in WORDS.items()})
    ours, theirs = pty.openpty()
    command = mentee.command(["label", "raw.csv", "--guide", guide, "--limit", 1, *WORDS_EMBEDDER])
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.DEVNULL) as process:
        wait_until(lambda: process.poll() is not None or not termios.tcgetattr(theirs)[3] & termios.ICANON)
        os.write(ours, b"1")
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 0
    (lesson,) = lessons()
    assert lesson.label == TOPIC[lesson.input]


def test_the_curve_ends_at_the_whole_task_and_changes_nothing(learner, model):
    learner.learn(rows(64, noise=0.5), max_critiques=0)
    revision = learner.task.info().revision
    evaluation = learner.evaluate(rows(200, noise=0.5, seed=1), curve=True)
    assert [point.lessons for point in evaluation.curve] == [4, 8, 16, 32, 64]
    assert evaluation.curve[0].accuracy < evaluation.curve[-1].accuracy
    assert evaluation.curve[-1].accuracy == evaluation.strategies["no_llm"].accuracy
    assert learner.task.info().revision == revision
    assert not model.prompts


def test_the_curve_needs_no_test_file(server, mentee):
    write_csv("train.csv", RAW[:20])
    mentee("learn", "train.csv", "--max-critiques", 0, *WORDS_EMBEDDER)
    curve = mentee("eval", "--curve", "--json", "--html", "page.html").rows[0]["curve"]
    assert [(point["lessons"], point["n"]) for point in curve] == [(4, 20), (8, 20), (16, 20)]
    assert "Accuracy against lessons" in Path("page.html").read_text()


def write_rows(path, rows):
    with Path(path).open("w", newline="") as stream:
        csv.writer(stream).writerows([rows[0], *map(dict.values, rows)])


def is_kept(path, command):
    before = Path(path).read_bytes()
    return "has not been learned" in command(code=2).err and Path(path).read_bytes() == before


def test_suggest_writes_over_its_file_only_if_nothing_typed_would_be_lost(server, mentee):
    write_raw("raw.csv", RAW, column="words")
    suggest = partial(mentee, "suggest", "raw.csv", "--input=words", "--output=next.csv", *WORDS_EMBEDDER)
    learn = partial(mentee, "learn", "next.csv", "--input=words", "--max-critiques=0", *WORDS_EMBEDDER)
    suggest()
    suggest()
    rows = read_rows("next.csv")
    write_rows("next.csv", [row | {"remark": "ask Ann"} for row in rows])
    assert is_kept("next.csv", suggest)
    filled = [row | {"label": TOPIC[row["words"]]} for row in rows[:10]]
    write_rows("next.csv", filled + rows[10:])
    assert is_kept("next.csv", suggest)
    learn()
    write_rows("next.csv", [filled[0] | {"label": "other"}, *filled[1:]])
    assert is_kept("next.csv", suggest)
    learn()
    suggest()
    assert not any(row["label"] for row in read_rows("next.csv"))
    for content in ("words\nMy own rows\n", '"'):
        Path("next.csv").write_text(content)
        assert is_kept("next.csv", suggest)


def test_discover_writes_over_a_guide_only_if_it_is_unedited_or_learned(namer, mentee):
    write_raw("raw.csv", RAW)
    flags = ("--model", "openai:stand-in", *WORDS_EMBEDDER)
    discover = partial(mentee, "discover", "raw.csv", "--output", "guide.toml", *flags)
    discover()
    discover()
    guide = Path("guide.toml")
    guide.write_text(guide.read_text().replace('value = "bug"', 'value = "fault"'))
    assert is_kept(guide, discover)
    mentee("learn", "--guide", guide, *flags)
    discover()
    assert "fault" not in guide.read_text()
