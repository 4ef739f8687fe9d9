"""Kills and crowds a memory. The tests run a little of each; for the full figures:

python tests/stress.py kills 1000
python tests/stress.py crowd 60
"""

import itertools
import logging
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import starmap
from pathlib import Path

from commands import forking
from helpers import embed_words, obedient_reply

from mentee import Example, Learner, Memory

ACTIONS = ["learn", "correct", "merge", "restore", *["undo"] * 3, *["snapshot", "forget"] * 2]
KILLS_OF_ONE_FILE = 25
KILLS_BETWEEN_BACKUPS = 4


def open_learner(path):
    logging.getLogger("mentee").setLevel(logging.ERROR)
    return Learner(path, model=obedient_reply, embedder=embed_words, progress=False)


def work_until_killed(path, seed, backed_up, parent):
    """Says what it is about to do, as the state that will result, and then that it is done.

    `backed_up` is the state of the last backup, less what was forgotten since.
    """
    rng, learner = random.Random(seed), open_learner(path)
    state, before_last_change = state_of(learner.memory), None
    for step in itertools.count():
        action = rng.choice(ACTIONS) if len(state["live"]) > 8 else "learn"
        if (action == "undo" and before_last_change is None) or (action == "restore" and not backed_up):
            continue
        if action == "restore":
            learner.close()
            planned, work = backed_up, partial(restore, path)
        else:
            planned, work = plan(learner, action, state, before_last_change, f"{seed}x{step}", rng)
        parent.send((action, planned))
        work()
        parent.send("done")
        learner = open_learner(path) if action == "restore" else learner
        backed_up = without(backed_up, forgotten_by(action, state, planned))
        before_last_change = state["live"] if action in ("learn", "correct", "merge") else None
        state = planned


def restore(path):
    Path(Memory.restore(path.with_suffix(".backup"), path).replaced).unlink()


def without(state, texts):
    return {key: {text: labels[text] for text in labels.keys() - texts} for key, labels in state.items()}


def forgotten_by(action, state, planned):
    return state["live"].keys() - planned["live"].keys() if action == "forget" else set()


def plan(learner, action, state, before_last_change, name, rng):
    live, task = state["live"], learner.task
    label = rng.choice(sorted(live.values()) or ["first"])
    text = rng.choice(sorted(live)) if live else None
    match action:
        case "learn":
            new = dict.fromkeys((f"text{name}x{i}end" for i in range(2)), label)
            return state | {"live": live | new}, lambda: learner.learn(list(starmap(Example, new.items())))
        case "merge" if live[text] != label:
            merged = {key: label if value == live[text] else value for key, value in live.items()}
            return state | {"live": merged}, lambda: task.labels.merge(live[text], label)
        case "correct" | "merge":
            return state | {"live": live | {text: f"new{name}"}}, lambda: learner.correct(text, f"new{name}")
        case "undo":
            return state | {"live": before_last_change}, task.undo
        case "snapshot" if len(state) > 3:
            oldest = task.snapshots.list()[0].name
            return {key: state[key] for key in state if key != oldest}, lambda: task.snapshots.delete(oldest)
        case "snapshot":
            return state | {name: live}, lambda: learner.snapshot(name)
    return without(state, {text}), lambda: task.forget(Example(text).lesson_id)


def state_of(memory):
    """The label of each text, in the task and in each of its snapshots."""
    if not memory.tasks():
        return {"live": {}}
    task = memory.task()
    state = {"live": {lesson.input: lesson.label for lesson in task.lessons()}}
    for snapshot in task.snapshots.list():
        since = task.snapshots.compare(snapshot.name)
        earlier = [*since.removed, *(old for old, _ in since.relabelled)]
        labels = state["live"] | {lesson.input: lesson.label for lesson in earlier}
        state[snapshot.name] = {
            text: labels[text] for text in labels.keys() - {row.input for row in since.added}
        }
    return state


def killed_after(seconds, path, seed, backed_up):
    """What a worker said before it was killed. Libraries load beforehand, so kills land in real work."""
    context = forking()
    ours, theirs = context.Pipe(duplex=False)
    (worker := context.Process(target=work_until_killed, args=(path, seed, backed_up, theirs))).start()
    theirs.close()
    lines = [ours.recv()]
    time.sleep(seconds)
    worker.kill()
    worker.join()
    assert worker.exitcode == -9, "the worker failed by itself"
    with ours, suppress(EOFError):
        while True:
            lines.append(ours.recv())
    return lines


def kills(folder, rounds):
    """Returns what was under way at each kill, and how many operations were acknowledged."""
    rng, tally = random.Random(0), Counter()
    for seed in range(rounds):
        if seed % KILLS_OF_ONE_FILE == 0:
            path, state, backed_up, forgotten = Path(folder, f"{seed}.mentee"), {"live": {}}, {}, set()
        seconds = rng.uniform(0, rng.choice([0.5, 0.5, 2]))  # A restore takes longer than the rest.
        lines = killed_after(seconds, path, seed, without(backed_up, forgotten))
        for (action, planned), _ in zip(lines[::2], lines[1::2], strict=False):
            forgotten |= forgotten_by(action, state, planned)
            state = planned
            tally["acknowledged"] += 1
            tally["restores"] += action == "restore"
        under_way, planned = lines[-1] if len(lines) % 2 else ("between", state)
        tally[f"killed in {under_way}"] += 1
        with Memory(path) as memory:
            found = state_of(memory)
            assert found in (state, planned), "acknowledged work was lost"
            assert not memory.tasks() or memory.check() == []
            if memory.tasks() and seed % KILLS_BETWEEN_BACKUPS == 0:
                path.with_suffix(".backup").unlink(missing_ok=True)
                memory.backup(path.with_suffix(".backup"))
                backed_up = found
        forgotten |= forgotten_by(under_way, state, found)
        state = found
        stored = b"".join(file.read_bytes() for file in Path(folder).glob(f"{path.name}*"))
        assert not any(text.encode() in stored for text in forgotten), "forgotten text is in the file"
    return tally


def jostle(path, name, seconds):
    """Every worker learns the same shared examples, and corrects and forgets its own."""
    deadline = time.monotonic() + seconds
    with open_learner(path) as learner:
        for step in itertools.count():
            learner.learn(
                [Example(f"shared {step} {at}", f"label{at}") for at in range(3)], distil=step % 5 == 0
            )
            lesson = learner.correct(f"own {name} {step}", "label0")
            assert lesson.id in [
                near.id for near in learner.predict(lesson.input, strategy="EP_CRIT", k=1000).lessons
            ]
            assert learner.predict(lesson.input).label == "label0"
            if step % 2:
                learner.task.forget(lesson.id)
            if time.monotonic() > deadline and step:
                break
    return step + 1


def crowd(folder, seconds):
    path = Path(folder, "memory.mentee")
    with ProcessPoolExecutor(8, forking()) as workers:
        steps = list(workers.map(partial(jostle, path, seconds=seconds), range(8)))
    expected = [f"shared {step} {at}" for step in range(max(steps)) for at in range(3)]
    expected += [f"own {name} {step}" for name, count in enumerate(steps) for step in range(0, count, 2)]
    with Memory(path) as memory:
        lessons = memory.task().lessons()
        assert sorted(lesson.input for lesson in lessons) == sorted(expected)
        assert all(len(memory.task().history(lesson.id)) == 1 for lesson in lessons)
        assert memory.check() == []
    return {"rounds of learn, correct and predict": sum(steps), "lessons": len(lessons)}


if __name__ == "__main__":
    match sys.argv[1:]:
        case [("kills" | "crowd") as name, amount]:
            with tempfile.TemporaryDirectory() as scratch:
                print(dict({"kills": kills, "crowd": crowd}[name](scratch, int(amount))))
        case _:
            sys.exit(__doc__)
