"""Kills and crowds a memory. The tests run a little of each; for the full figures:

python tests/stress.py kills 200
python tests/stress.py crowd 60
"""

import itertools
import json
import multiprocessing
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from helpers import embed_words, obedient_reply

from mentee import Example, Learner, Memory


def open_learner(path):
    return Learner(path, model=obedient_reply, embedder=embed_words, progress=False)


def start(*arguments):
    return subprocess.Popen(
        [sys.executable, __file__, *map(str, arguments)], stdout=subprocess.PIPE, text=True
    )


def work_until_killed(path, seed, parent):
    """Says what it is about to do, and then that it is done."""
    chance = random.Random(seed)
    with open_learner(path) as learner:
        for step in itertools.count():
            known = [lesson.input for lesson in learner.task.lessons()] if learner.memory.tasks() else []
            action = chance.choice(["learn", "correct", "forget", "forget"]) if len(known) > 8 else "learn"
            texts = (
                [f"text{seed}x{step}x{at}end" for at in range(2)]
                if action == "learn"
                else [chance.choice(known)]
            )
            label = f"label{chance.randrange(5)}"
            parent.send(json.dumps([action, texts, label]))
            if action == "learn":
                learner.learn([Example(text, label) for text in texts])
            elif action == "correct":
                learner.correct(texts[0], label)
            else:
                learner.task.forget(Example(texts[0]).lesson_id)
            parent.send("done")


def killed_after(seconds, path, seed):
    """What a worker said before it was killed. Libraries load beforehand, so kills land in real work."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["mentee.learner.learner", "faiss", "scipy.optimize", "sklearn.feature_extraction.text"]
    )
    ours, theirs = context.Pipe(duplex=False)
    (worker := context.Process(target=work_until_killed, args=(path, seed, theirs))).start()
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


def applied(labels, line):
    action, texts, label = json.loads(line)
    kept = {text: its_label for text, its_label in labels.items() if text not in texts}
    return kept if action == "forget" else kept | dict.fromkeys(texts, label)


def kills(folder, rounds):
    """Returns what was under way at each kill, and how many operations were acknowledged."""
    path, chance = Path(folder, "memory.mentee"), random.Random(0)
    labels, ever, tally = {}, set(), Counter()
    for seed in range(rounds):
        lines = killed_after(chance.uniform(0, 0.8), path, seed)
        for line, _ in zip(lines[::2], lines[1::2], strict=False):
            labels = applied(labels, line)
            ever.update(labels)
            tally["acknowledged"] += 1
        under_way = lines[-1] if len(lines) % 2 else None
        tally[f"killed in {json.loads(under_way)[0] if under_way else 'between'}"] += 1
        with Memory(path) as memory:
            found = (
                {lesson.input: lesson.label for lesson in memory.task().lessons()} if memory.tasks() else {}
            )
            assert found in (labels, under_way and applied(labels, under_way)), "acknowledged work was lost"
            assert not memory.tasks() or memory.check() == []
        labels = found
        stored = b"".join(file.read_bytes() for file in Path(folder).glob("memory.mentee*"))
        assert not any(text.encode() in stored for text in ever - set(labels)), (
            "forgotten text is in the file"
        )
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
                print(step + 1)
                return


def crowd(folder, seconds):
    path = Path(folder, "memory.mentee")
    workers = [start("jostle", path, name, seconds) for name in range(8)]
    said = [worker.communicate()[0] for worker in workers]
    assert [worker.returncode for worker in workers] == [0] * 8
    steps = list(map(int, said))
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
        case ["jostle", path, name, seconds]:
            jostle(path, name, float(seconds))
        case [("kills" | "crowd") as name, amount]:
            with tempfile.TemporaryDirectory() as scratch:
                print(dict({"kills": kills, "crowd": crowd}[name](scratch, int(amount))))
        case _:
            sys.exit(__doc__)
